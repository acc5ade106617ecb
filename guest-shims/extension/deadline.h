// How long a call will wait, over all the waits that it makes.
#pragma once
#include "task/task.h"
#include <errno.h>
#include <php.h>

#include <zend_hrtime.h>

struct patience {
    zend_hrtime_t until;
};

static const struct patience NO_PATIENCE = {0}, ENDLESS_PATIENCE = {UINT64_MAX};

static inline struct patience patience_for(uint64_t nanoseconds) {
    return (struct patience){zend_hrtime() + nanoseconds};
}

// NULL for no limit.
static inline uint64_t *patience_left(struct patience patience, uint64_t *nanoseconds) {
    if (patience.until == ENDLESS_PATIENCE.until) return NULL;
    zend_hrtime_t now = zend_hrtime();
    *nanoseconds = patience.until > now ? patience.until - now : 0;
    return nanoseconds;
}

// Lets PHP see why a wait was cut short. True if that was for nothing.
static inline bool patience_survives_interruption(void) {
    if (errno != ECANCELED) return false;
    zend_fcall_interrupt(EG(current_execute_data));
    return !EG(exception);
}

// As `WAIT`, for an import that is also given `timeout`. If the task is stopped or cancelled meanwhile, it throws.
#define WAIT_WITH(patience, kind, call)                                  \
    ({                                                                   \
        bool is_over;                                                    \
        do {                                                             \
            uint64_t *timeout = patience_left(patience, &(uint64_t){0}); \
            is_over = WAIT(kind, call);                                  \
        } while (!is_over && patience_survives_interruption());          \
        is_over;                                                         \
    })
