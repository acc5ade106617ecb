// Anonymous mappings, carved from linear memory. PHP's allocator, opcache and fibers run on them unchanged.
//
// Linear memory never shrinks, but the host takes back the pages of what is unmapped, and they read as zero again.
#include "base/errors.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PAGE = 4 << 10,
    WASM_PAGE = 64 << 10,
    // PHP wants its chunks aligned to their size, and would map and trim to get that.
    CHUNK = 2 << 20,
};

// The free ranges, sorted and coalesced. The bounds have 64 bits because memory may end at 4 GiB.
static struct range {
    uint64_t start, end;
} *ranges;
static size_t count, capacity;

static uint64_t round_up(uint64_t size, uint64_t unit) {
    return (size + unit - 1) / unit * unit;
}

// The WebAssembly pages in use. The memory may have more, since it does not shrink when an instance is rewound.
static uint64_t used_pages;
extern char __heap_end[];

static uint64_t memory_end(void) {
    return used_pages > 0 ? used_pages * WASM_PAGE : (uintptr_t)__heap_end;
}

static bool extend_to(uint64_t end) {
    uint64_t pages = round_up(end, WASM_PAGE) / WASM_PAGE, there = __builtin_wasm_memory_size(0);
    if (pages > there && __builtin_wasm_memory_grow(0, pages - there) == SIZE_MAX) return false;
    used_pages = pages;
    return true;
}

// `malloc` grows its heap through this, always by whole WebAssembly pages.
void *sbrk(intptr_t increment) {
    uint64_t start = memory_end();
    return (void *)(increment >= 0 && extend_to(start + increment) ? (intptr_t)start : fail(ENOMEM));
}

// Makes room for the two ranges that one call can add. This may itself grow the memory, so call it first.
static bool reserve_ranges(void) {
    if (count + 2 <= capacity) return true;
    struct range *larger = realloc(ranges, (capacity * 2 + 16) * sizeof *ranges);
    if (!larger) return false;
    ranges = larger;
    capacity = capacity * 2 + 16;
    return true;
}

static void insert_at(size_t index, struct range range) {
    memmove(&ranges[index + 1], &ranges[index], (count++ - index) * sizeof *ranges);
    ranges[index] = range;
}

static void remove_at(size_t index) {
    memmove(&ranges[index], &ranges[index + 1], (--count - index) * sizeof *ranges);
}

static void add_free(uint64_t start, uint64_t end) {
    size_t index = 0;
    while (index < count && ranges[index].start < start) index++;
    if (index < count && ranges[index].start == end) {
        end = ranges[index].end;
        remove_at(index);
    }
    if (index > 0 && ranges[index - 1].end == start) {
        ranges[index - 1].end = end;
    } else {
        insert_at(index, (struct range){start, end});
    }
}

// Allocates `size` bytes from the free ranges: at `exactly` if that is not 0, and otherwise at the first multiple of
// `alignment` that fits. Returns 0 on failure.
static uint64_t take(uint64_t size, uint64_t alignment, uint64_t exactly) {
    for (size_t index = 0; index < count; index++) {
        struct range free = ranges[index];
        uint64_t start = exactly ? exactly : round_up(free.start, alignment);
        if (start < free.start || start + size > free.end) continue;
        remove_at(index);
        if (start + size < free.end) insert_at(index, (struct range){start + size, free.end});
        if (free.start < start) insert_at(index, (struct range){free.start, start});
        return start;
    }
    return 0;
}

// Where the free space at the end of memory starts.
static uint64_t free_tail(void) {
    return count > 0 && ranges[count - 1].end == memory_end() ? ranges[count - 1].start : memory_end();
}

static bool grow_to(uint64_t end) {
    uint64_t old_end = memory_end();
    if (!extend_to(end)) return false;
    add_free(old_end, memory_end());
    return true;
}

// The host refuses a growth that exceeds the tenant's remaining memory, but charges only for pages that are touched.
// Most of opcache's arena, the only shared mapping, is never touched, so it grows in small steps.
static bool grow_in_steps_to(uint64_t end) {
    while (memory_end() + CHUNK < end) {
        if (!grow_to(memory_end() + CHUNK)) return false;
    }
    return grow_to(end);
}

void *mmap(void *hint, size_t length, int protection, int flags, int descriptor, off_t offset) {
    (void)descriptor, (void)offset;
    errno = !(flags & MAP_ANONYMOUS) ? ENODEV : EINVAL;
    if (!(flags & MAP_ANONYMOUS) || flags & (MAP_FIXED | MAP_HUGETLB) || protection & PROT_EXEC || length == 0) {
        return MAP_FAILED;
    }
    errno = ENOMEM;
    if (!reserve_ranges()) return MAP_FAILED;

    uint64_t size = round_up(length, PAGE), wanted = (uintptr_t)hint, start = 0;
    if (wanted && wanted % PAGE == 0) {
        if (wanted >= free_tail() && wanted + size > memory_end() && wanted <= memory_end()) grow_to(wanted + size);
        start = take(size, PAGE, wanted);
    }
    uint64_t alignment = size >= CHUNK - PAGE && !(flags & MAP_STACK) ? CHUNK : PAGE;
    if (!start) start = take(size, alignment, 0);
    uint64_t end = round_up(free_tail(), alignment) + size;
    if (!start && (flags & MAP_SHARED ? grow_in_steps_to(end) : grow_to(end))) start = take(size, alignment, 0);
    return start ? (void *)(uintptr_t)start : MAP_FAILED;
}

int munmap(void *address, size_t length) {
    uint64_t start = (uintptr_t)address, end = start + round_up(length, PAGE);
    if (start % PAGE != 0 || length == 0) return fail(EINVAL);
    if (!reserve_ranges()) return fail(ENOMEM);
    for (uint64_t chunk = start; chunk < end; chunk += CHUNK) {
        host_pages_discard(&(host_list_u8_t){(uint8_t *)(uintptr_t)chunk, end - chunk < CHUNK ? end - chunk : CHUNK});
    }
    add_free(start, end);
    return 0;
}

int mprotect(void *, size_t, int) {
    return fail(ENOTSUP);
}

int madvise(void *, size_t, int) {
    return fail(ENOTSUP);
}

int getpagesize(void) {
    return PAGE;
}

long sysconf(int name) {
    return name == _SC_PAGESIZE ? PAGE : fail(EINVAL);
}
