// As much of ucontext as PHP's fibers use, plus `freecontext`.
#pragma once
#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ucontext {
    struct {
        void *ss_sp;
        size_t ss_size;
        int ss_flags;
    } uc_stack;
    struct ucontext *uc_link; // Ignored: an entry function that returns traps.
    void (*entry)(void);      // Set from `makecontext` until the first switch.
    uint32_t thread;
    uint32_t freed_by;
    bool freed;
    jmp_buf exit;
} ucontext_t;

// Only prepares for `makecontext`: a thread cannot go back to an earlier point. Fails if the host grants no stack.
int getcontext(ucontext_t *context);
void makecontext(ucontext_t *context, void (*entry)(void), int argc, ...);
int swapcontext(ucontext_t *from, ucontext_t *to);

// Ends a context that is not running and returns its native stack. Call it before freeing `uc_stack`.
void freecontext(ucontext_t *context);
