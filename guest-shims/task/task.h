// A task is one call of an export. The host lets one run at a time, and changes over only at a shared wait.
#pragma once
#include "host.h"
#include "task/stack.h"

// Why a task waits, which decides whether others may run meanwhile.
enum wait_kind {
    WAIT_ALONE,
    WAIT_SLEEP,
    WAIT_STREAMS, // To read from plain TCP, or in `select`.
    WAIT_NET,     // For anything else on the network.
    WAIT_LOCK,    // For what another task of this instance may hold.
    WAIT_CLAIM,   // For a connection that another task of this instance has claimed.
    WAIT_SHARED,
};

struct task {
    uint32_t id;
    char *stack;
    // A wait was cut short, and PHP has yet to ask why. Until it does, a call that would block fails instead, or a
    // library that retries would never return.
    bool interrupted;
    // Nobody awaits this async task any more, and its code has yet to be told.
    bool is_cancelled;
    // Another task has closed what this one waits on, and may have freed the stream. `resume` then does not return.
    bool lost_descriptor;
    // See libc/conversation.h.
    bool has_used_socket;
    // A worker's request sets these two. Any other task waits alone.
    bool (*shares)(enum wait_kind kind);
    void (*resume)(struct task *task);
};

extern struct task *current_task;

// Runs `body` as a task on a stack of its own. False if there is no memory for one.
bool task_run(uint32_t id, void (*body)(void));

// Calls a waiting import, which must be given `share` and `&error`. On failure it sets errno and gives false.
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

// Saturates: a wait of centuries is as good as a longer one.
static inline uint64_t to_nanoseconds(uint64_t seconds, uint64_t nanoseconds) {
    return (seconds < UINT32_MAX ? seconds : UINT32_MAX) * 1000000000 + nanoseconds;
}
