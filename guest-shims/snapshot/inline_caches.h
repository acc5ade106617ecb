// PHP remembers at each instruction which function, method, property or class a name has led to. A snapshot starts with
// those caches empty, and each of its requests would fill them again. So they are filled ahead, as the warm-up had
// them.
//
// Only names pass from the warm-up, and each is looked up anew. So a cache holds what PHP itself would put there.
#pragma once
#include "host.h"

// In a warm-up's instance, names each cache that can be filled again to the host.
void inline_caches_report(void);

// Does nothing if a class or a function that it needs is not loaded.
void inline_cache_fill(const host_scripts_inline_cache_t *cache);
