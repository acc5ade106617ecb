// The heap that libgd allocates from. It counts against the tenant's memory but not against `memory_limit`, and like
// PHP's own heap it is emptied when a script ends, however that happens.
#pragma once
#include <php.h>

// Whether the tenant's limit leaves room for `size` more bytes in this heap. Raises a warning if it does not.
bool gd_heap_admits(uint64_t size);

// Allocates `count * size + extra` bytes. If they are not admitted, the result is NULL for a caller that is
// `fallible`, and a fatal error for any other.
void *gd_heap_alloc(size_t count, size_t size, size_t extra, bool fallible);
void *gd_heap_calloc(size_t count, size_t size, bool fallible);
void *gd_heap_realloc(void *block, size_t size);

// Also takes blocks of PHP's heap, since libgd frees the results of `vspprintf()` and the like.
void gd_heap_free(void *block);

size_t gd_heap_usage(void);

// Frees everything. Call it once the script's objects are gone.
zend_result gd_heap_release(void);
