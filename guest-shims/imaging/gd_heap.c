#include "imaging/memory.h"
#include <extensions/gd_heap.h>

// Smaller blocks are not worth asking the host about. An image's rows have been admitted together.
enum { LARGE_BLOCK = 1 << 20 };

// NULL until a script uses gd.
static zend_mm_heap *heap;

// Evaluates one of PHP's functions that only know the current heap.
#define IN_HEAP(call)                                 \
    ({                                                \
        zend_mm_heap *usual = zend_mm_set_heap(heap); \
        auto result = (call);                         \
        zend_mm_set_heap(usual);                      \
        result;                                       \
    })

size_t gd_heap_usage(void) {
    return heap ? IN_HEAP(zend_memory_usage(false)) : 0;
}

bool gd_heap_admits(uint64_t size) {
    if (size < LARGE_BLOCK) return true;
    uint64_t limit = tenant_memory();
    if (size < limit && gd_heap_usage() < limit - size) return true;
    php_error_docref(NULL, E_WARNING,
                     "Cannot allocate %" PRIu64 " more bytes for images with %" PRIu64 " bytes of memory", size, limit);
    return false;
}

static bool prepare(uint64_t size, bool fallible) {
    if (gd_heap_admits(size) && (heap || (heap = zend_mm_startup()))) return true;
    if (!fallible) zend_error_noreturn(E_ERROR, "Out of memory (tried to allocate %" PRIu64 " bytes)", size);
    return false;
}

void *gd_heap_alloc(size_t count, size_t size, size_t extra, bool fallible) {
    uint64_t total = (uint64_t)count * size + extra;
    return prepare(total, fallible) ? zend_mm_alloc(heap, total) : NULL;
}

void *gd_heap_calloc(size_t count, size_t size, bool fallible) {
    void *block = gd_heap_alloc(count, size, 0, fallible);
    return block ? memset(block, 0, count * size) : NULL;
}

void *gd_heap_realloc(void *block, size_t size) {
    prepare(size, false);
    return zend_mm_realloc(heap, block, size);
}

void gd_heap_free(void *block) {
    if (heap && IN_HEAP(is_zend_ptr(block))) {
        zend_mm_free(heap, block);
    } else {
        efree(block);
    }
}

zend_result gd_heap_release(void) {
    if (!heap) return SUCCESS;
    zend_mm_shutdown(heap, true, true);
    heap = NULL;
    return SUCCESS;
}
