// A task is one call of an export. The host runs one task at a time, and switches only at a shared wait: one for which
// the task has said that others may run.
#pragma once
#include "host.h"
#include "task/stack.h"

// Why a task waits, which decides whether others may run meanwhile.
enum wait_kind {
    WAIT_ALONE,
    WAIT_SLEEP,
    WAIT_STREAMS, // Reading from plain TCP, or in `select`.
    WAIT_NET,     // Anything else on the network.
    WAIT_LOCK,    // A lock that another task of this instance may hold.
    WAIT_CLAIM,   // A connection that another task of this instance has claimed.
    WAIT_SHARED,
};

struct task {
    uint32_t id;
    char *stack;
    // The host has interrupted a wait, and PHP has not yet asked why. Until it does, a call that would block fails
    // instead. Otherwise a library that retries would never return.
    bool interrupted;
    // Nothing awaits this async task any more, and the exception that reports this has not been thrown yet.
    bool is_cancelled;
    // Another task has closed the descriptor that this one waits on, and may have freed its stream. `resume` then
    // raises a fatal error instead of returning.
    bool lost_descriptor;
    // Lets the clean-up after a request skip the descriptor table. See libc/replies.h.
    bool has_used_socket;
    // A worker's request sets these hooks: whether a wait is shared, and how to restore the request's state after one
    // that was. Any other task keeps the instance to itself while it waits.
    bool (*shares)(enum wait_kind kind);
    void (*resume)(struct task *task);
};

extern struct task *current_task;

// Runs `body` as a task on a stack of its own. Returns false if there is no memory for the stack.
bool task_run(uint32_t id, void (*body)(void));

// Calls an import that waits. The call must pass `share` and `&error`. On failure, sets errno and yields false.
#define WAIT(kind, call)                                                  \
    ({                                                                    \
        struct task *waiting = current_task;                              \
        bool share = waiting->shares && waiting->shares(kind), succeeded; \
        host_types_error_t error = 0;                                     \
        SUSPENDING(succeeded = (call));                                   \
        task_end_wait(waiting, share, succeeded, error);                  \
    })

bool task_end_wait(struct task *task, bool shared, bool succeeded, host_types_error_t error);

bool task_sleep(enum wait_kind kind, uint64_t nanoseconds);

// Saturates at about 136 years, so that the result cannot overflow.
static inline uint64_t to_nanoseconds(uint64_t seconds, uint64_t nanoseconds) {
    return (seconds < UINT32_MAX ? seconds : UINT32_MAX) * 1000000000 + nanoseconds;
}
