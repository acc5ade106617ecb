#pragma once
#include_next <sys/time.h>

#define ITIMER_REAL 0
#define ITIMER_PROF 2

struct itimerval {
    struct timeval it_interval;
    struct timeval it_value;
};

int setitimer(int timer, const struct itimerval *value, struct itimerval *previous);
