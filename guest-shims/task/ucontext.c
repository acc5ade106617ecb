// `ucontext.h` for PHP's Fibers, on the component model's threads. A switch stays within one task, so no other request
// runs in between.
#include "host.h"
#include "task/stack.h"
#include "task/threads.h"
#include <errno.h>
#include <stdlib.h>
#include <ucontext.h>

int getcontext(ucontext_t *context) {
    *context = (ucontext_t){0};
    if (host_tasks_claim_stack()) return 0;
    errno = EAGAIN;
    return -1;
}

void makecontext(ucontext_t *context, void (*entry)(void), int argc, ...) {
    if (argc != 0) abort();
    context->entry = entry;
}

__attribute__((noinline)) static void run_until_freed(ucontext_t *context) {
    if (setjmp(context->exit)) return;
    void (*entry)(void) = context->entry;
    context->entry = NULL;
    entry();
    abort();
}

// This function must have no stack frame: see stack.h.
static void thread_main(void *argument) {
    ucontext_t *context = argument;
    STACK_ENTER(context->uc_stack.ss_sp, context->uc_stack.ss_size);
    run_until_freed(context);
    STACK_LEAVE();
    thread_resume_later(context->freed_by);
}

int swapcontext(ucontext_t *from, ucontext_t *to) {
    from->thread = thread_index();
    if (to->entry) to->thread = thread_new(thread_main, to);
    SUSPENDING(thread_switch(to->thread));
    if (from->freed) longjmp(from->exit, 1);
    return 0;
}

// A thread ends only by returning, but a finished Fiber just switches away for the last time. So wake it to unwind.
void freecontext(ucontext_t *context) {
    if (!context->entry) {
        context->freed = true;
        context->freed_by = thread_index();
        SUSPENDING(thread_switch(context->thread));
    }
    host_tasks_release_stack();
}
