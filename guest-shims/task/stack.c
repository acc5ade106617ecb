#include "task/stack.h"
#include "host.h"
#include <sys/mman.h>

enum {
    // A process's usual stack. Address space is too scarce to give every task one.
    LARGE_SIZE = 8 << 20,
    // Enough for a worker's script and for one request.
    LARGE_COUNT = 2,
    // A Fiber's usual stack.
    SMALL_SIZE = 2 << 20,
    // Up to this many freed small stacks are kept, so that a steady flow of requests causes no page faults.
    MAX_SPARE = 64,
    // A freed stack keeps the pages of this much of its top.
    KEPT_SIZE = 256 << 10,
    PAGE = 4 << 10,
    // The most that is passed to the host in one call.
    MAX_DISCARD = 2 << 20,
};

char *volatile stack_floor;

// The large stacks are mapped together at the first task, so they are part of every image and cost nothing until used.
static char *large;
static bool is_taken[LARGE_COUNT];

static char *spare[MAX_SPARE];
static int spare_count;

static char *map(size_t size, int sharing) {
    void *stack = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    return stack == MAP_FAILED ? NULL : stack;
}

char *stack_acquire(void) {
    // A shared mapping is taken to be mostly untouched, so it is granted to a tenant with less memory than that.
    if (!large) large = map(LARGE_COUNT * LARGE_SIZE, MAP_SHARED);
    for (int i = LARGE_COUNT - 1; large && i >= 0; i--) {
        if (is_taken[i]) continue;
        is_taken[i] = true;
        return large + i * LARGE_SIZE;
    }
    return spare_count > 0 ? spare[--spare_count] : map(SMALL_SIZE, MAP_PRIVATE);
}

size_t stack_size(const char *stack) {
    return large && stack >= large && stack < large + LARGE_COUNT * LARGE_SIZE ? LARGE_SIZE : SMALL_SIZE;
}

// Gives back the pages that a deep recursion has touched. Such a recursion has written to the first page that is not
// kept.
static void trim(char *stack) {
    size_t length = stack_size(stack) - KEPT_SIZE;
    uint64_t written = 0;
    for (size_t i = length - PAGE; i < length; i += sizeof written) written |= *(uint64_t *)(stack + i);
    for (size_t i = 0; written && i < length; i += MAX_DISCARD) {
        host_pages_discard(
            &(host_list_u8_t){(uint8_t *)stack + i, length - i < MAX_DISCARD ? length - i : MAX_DISCARD});
    }
}

void stack_release(char *stack) {
    if (stack_size(stack) == LARGE_SIZE) {
        is_taken[(stack - large) / LARGE_SIZE] = false;
    } else if (spare_count < MAX_SPARE) {
        spare[spare_count++] = stack;
    } else {
        munmap(stack, SMALL_SIZE);
        return;
    }
    trim(stack);
}
