// Opens a span for each call of a built-in function that does I/O.
#pragma once

// Hooks those functions, if APM is on. Call it before any script is compiled.
void apm_install(void);
