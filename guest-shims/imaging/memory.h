// The memory that images may take.
#pragma once
#include "host.h"

// The tenant's limit in bytes, or the size of the address space if that is less.
static inline uint64_t tenant_memory(void) {
    uint64_t limit;
    return host_process_limit(HOST_PROCESS_LIMITED_MEMORY, &limit) && limit < UINT32_MAX ? limit : UINT32_MAX;
}
