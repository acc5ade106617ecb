// Applies the `[HOST=…]` and `[PATH=…]` sections of php.ini to a request. A worker's settings can outlive a request,
// so only classic mode has them.
#pragma once

// Call it before `.user.ini` is applied, which cannot override what a section has set.
void ini_sections_activate(void);
