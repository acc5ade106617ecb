// Returns the pages of a large block to the host when it is freed, as glibc returns them to the kernel. Otherwise the
// buffers of one large image would count against the tenant for as long as the instance lives.
#include "host.h"
#include <malloc.h>

enum {
    LARGE_BLOCK = 1 << 20,
    // The host cannot be preempted while it discards, so it gets this much at a time.
    STEP = 2 << 20,
};

// The linker sends all calls of `free` here.
void __real_free(void *block);

[[gnu::noinline]] static void discard(uint8_t *block, size_t size) {
    for (size_t done = 0; done < size; done += STEP) {
        host_pages_discard(&(host_list_u8_t){block + done, size - done < STEP ? size - done : STEP});
    }
}

void __wrap_free(void *block) {
    size_t size = malloc_usable_size(block);
    if (size >= LARGE_BLOCK) discard(block, size);
    __real_free(block);
}
