// Sleeping, the time limit, and CPU time.
#include "base/errors.h"
#include "task/task.h"
#include <limits.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int nanosleep(const struct timespec *duration, struct timespec *remaining) {
    if (duration->tv_sec < 0 || duration->tv_nsec < 0 || duration->tv_nsec > 999999999) return fail(EINVAL);
    uint64_t length = to_nanoseconds(duration->tv_sec, duration->tv_nsec), start = wasi_clocks_monotonic_clock_now();
    if (task_sleep(WAIT_SLEEP, length)) return 0;
    uint64_t slept = wasi_clocks_monotonic_clock_now() - start, left = slept < length ? length - slept : 0;
    if (remaining) *remaining = (struct timespec){left / 1000000000, left % 1000000000};
    return -1;
}

int usleep(useconds_t microseconds) {
    return task_sleep(WAIT_SLEEP, microseconds * UINT64_C(1000)) ? 0 : -1;
}

unsigned sleep(unsigned seconds) {
    struct timespec time = {.tv_sec = seconds};
    return nanosleep(&time, &time) == 0 ? 0 : time.tv_sec;
}

// The one timer is PHP's `max_execution_time`. It ends in an interrupt, not a signal: see sapi/time_limit.c.
int setitimer(int timer, const struct itimerval *value, struct itimerval *previous) {
    if (timer != ITIMER_PROF || previous) return fail(ENOTSUP);
    host_tasks_set_time_limit(HOST_TASKS_CLOCK_CPU, value->it_value.tv_sec);
    return 0;
}

// As on Linux, the fields that are not measured are zero.
int getrusage(int who, struct rusage *usage) {
    *usage = (struct rusage){0};
    if (who == RUSAGE_SELF) {
        uint64_t microseconds = host_process_cpu_time() / 1000;
        usage->ru_utime = (struct timeval){microseconds / 1000000, microseconds % 1000000};
        usage->ru_maxrss = host_process_resident_bytes() / 1024;
    }
    return 0;
}
