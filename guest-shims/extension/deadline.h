// How long a call will wait, over all the waits that it makes.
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

// NULL for no limit.
static inline uint64_t *deadline_remaining(struct deadline deadline, uint64_t *nanoseconds) {
    if (deadline.until == NO_DEADLINE.until) return NULL;
    zend_hrtime_t now = zend_hrtime();
    *nanoseconds = deadline.until > now ? deadline.until - now : 0;
    return nanoseconds;
}

// Lets PHP see why a wait was cut short. True if that was for nothing.
static inline bool interruption_was_spurious(void) {
    if (errno != ECANCELED) return false;
    zend_fcall_interrupt(EG(current_execute_data));
    return !EG(exception);
}

// As `WAIT`, for an import that is also given `timeout`. If the task is stopped or cancelled meanwhile, it throws.
#define WAIT_UNTIL(deadline, kind, call)                                      \
    ({                                                                        \
        bool is_over;                                                         \
        do {                                                                  \
            uint64_t *timeout = deadline_remaining(deadline, &(uint64_t){0}); \
            is_over = WAIT(kind, call);                                       \
        } while (!is_over && interruption_was_spurious());                    \
        is_over;                                                              \
    })
