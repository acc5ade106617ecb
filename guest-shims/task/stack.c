#include "task/stack.h"
#include <sys/mman.h>

// Up to this many freed stacks keep their pages, so that a steady flow of requests causes no page faults.
enum { MAX_SPARE = 64 };

char *volatile stack_floor;

static char *spare[MAX_SPARE];
static int spare_count;

char *stack_acquire(void) {
    if (spare_count > 0) return spare[--spare_count];
    void *stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    return stack == MAP_FAILED ? NULL : stack;
}

void stack_release(char *stack) {
    if (spare_count < MAX_SPARE) {
        spare[spare_count++] = stack;
    } else {
        munmap(stack, STACK_SIZE);
    }
}
