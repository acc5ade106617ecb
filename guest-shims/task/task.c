#include "task/task.h"
#include "base/errors.h"
#include "task/signals.h"
#include <php.h>

struct task *current_task;

__attribute__((noinline)) static void run_in_frame(uint32_t id, char *stack, void (*body)(void)) {
    struct task task = {.id = id, .stack = stack};
    current_task = &task;
    body();
    current_task = NULL;
}

// This function must have no stack frame: see stack.h.
bool task_run(uint32_t id, void (*body)(void)) {
    char *stack = stack_acquire();
    if (!stack) return false;
    size_t size = stack_size(stack);
    STACK_ENTER(stack, size);
    run_in_frame(id, stack, body);
    STACK_LEAVE();
    stack_release(stack);
    return true;
}

bool task_end_wait(struct task *task, bool shared, bool succeeded, host_types_error_t error) {
    current_task = task;
    if (shared) task->resume(task);
    if (!succeeded && error == HOST_TYPES_ERROR_SIGNALLED && signals_deliver() == SIGNAL_ABANDONS) {
        error = HOST_TYPES_ERROR_INTERRUPTED;
    }
    if (!succeeded && error == HOST_TYPES_ERROR_INTERRUPTED) {
        task->interrupted = true;
        zend_atomic_bool_store_ex(&EG(vm_interrupt), true);
    }
    return succeeded || fail_with(error);
}

bool task_sleep(enum wait_kind kind, uint64_t nanoseconds) {
    // Whoever waits for a lock tries again after each sleep, so that a short one restarts the wait.
    return WAIT(kind, host_tasks_sleep(nanoseconds, share, &error)) || (kind == WAIT_LOCK && signals_restart());
}

// Replaces PHP's own, which knows how to ask each operating system for the stack's bounds.
void zend_call_stack_init(void) {
    zend_long allowed = EG(max_allowed_stack_size);
    size_t whole = stack_size(current_task->stack), size = allowed > 0 && allowed < whole ? (size_t)allowed : whole;
    EG(stack_base) = current_task->stack + whole;
    EG(stack_limit) = allowed == ZEND_MAX_ALLOWED_STACK_SIZE_UNCHECKED
                          ? NULL
                          : zend_call_stack_limit(EG(stack_base), size, EG(reserved_stack_size));
}
