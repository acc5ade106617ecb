// A deadline that spans all the waits of one call.
#pragma once
#include "task/task.h"
#include <errno.h>
#include <php.h>

#include <zend_hrtime.h>

struct deadline {
    zend_hrtime_t until;
};

static const struct deadline NO_WAIT = {0}, NO_DEADLINE = {UINT64_MAX};

static inline struct deadline deadline_after(uint64_t nanoseconds) {
    return (struct deadline){zend_hrtime() + nanoseconds};
}

// Stores the time that is left in `*nanoseconds` and returns that pointer, or returns NULL if there is no deadline.
static inline uint64_t *deadline_remaining(struct deadline deadline, uint64_t *nanoseconds) {
    if (deadline.until == NO_DEADLINE.until) return NULL;
    zend_hrtime_t now = zend_hrtime();
    *nanoseconds = deadline.until > now ? deadline.until - now : 0;
    return nanoseconds;
}

// After a failed wait, lets PHP handle any interruption. Returns true if there was one, but it has not stopped the
// task.
static inline bool interruption_was_spurious(void) {
    if (errno != ECANCELED) return false;
    zend_fcall_interrupt(EG(current_execute_data));
    return !EG(exception);
}

// Like `WAIT`, for an import that must also be passed `timeout`. Throws if the task is stopped or cancelled meanwhile.
#define WAIT_UNTIL(deadline, kind, call)                                      \
    ({                                                                        \
        bool is_over;                                                         \
        do {                                                                  \
            uint64_t *timeout = deadline_remaining(deadline, &(uint64_t){0}); \
            is_over = WAIT(kind, call);                                       \
        } while (!is_over && interruption_was_spurious());                    \
        is_over;                                                              \
    })
