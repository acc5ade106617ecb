// Fills PHP's inline caches in a snapshot. Each instruction caches the function, method, property or class that a name
// resolved to. A snapshot would start with those caches empty, and every request would fill them again.
//
// The warm-up passes on only names, and each is resolved again here. So a cache holds exactly what PHP would put there.
#pragma once
#include "host.h"

// In a warm-up's instance, reports to the host each cache entry that can be rebuilt from names.
void inline_caches_report(void);

// Fills one cache entry. Does nothing if a class or a function that it needs is not loaded.
void inline_cache_fill(const host_scripts_inline_cache_t *cache);
