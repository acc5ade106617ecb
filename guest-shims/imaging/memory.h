// The memory that images may take.
#pragma once
#include "host.h"

// One of PHP's heaps ends the instance when it reaches 2 GiB.
enum { MAX_IMAGE_MEMORY = 2000 << 20 };

// The tenant's limit in bytes, up to MAX_IMAGE_MEMORY.
static inline uint64_t tenant_memory(void) {
    uint64_t limit;
    return host_process_limit(HOST_PROCESS_LIMITED_MEMORY, &limit) && limit < MAX_IMAGE_MEMORY ? limit
                                                                                               : MAX_IMAGE_MEMORY;
}
