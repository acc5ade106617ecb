// `Pool`, its handles and its statistics.
#pragma once

// Makes a pool's `Handle` release its resource when it is destroyed. Call it once the classes are registered.
void pools_install(void);
