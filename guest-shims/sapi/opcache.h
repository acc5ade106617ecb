// Makes a tenant's instances behave as if they had one opcache. They tell each other of invalidations, and the
// scripts that they compile go into the tenant's next image.
#pragma once
#include "host.h"

// Adjusts the settings that opcache would refuse to start with. Call it once php.ini has been read.
void opcache_fit_settings(void);

// Reports each script that is compiled to the host. Call it as the modules start, so that opcache wraps this hook and
// only misses reach it.
void opcache_report_misses(void);

// Makes `opcache_invalidate()` and `opcache_reset()` reach all instances. Call it once the modules have started.
void opcache_install(void);

// Drops the scripts that the tenant's instances have invalidated. Call it as a request starts.
void opcache_catch_up(void);

// Compiles a script into opcache without running it.
void opcache_precompile(host_types_bytes_t path);

// opcache's memory, which PHP-FPM's children would share. It is empty if opcache is off.
host_types_bytes_t opcache_arena(void);
