#pragma once
#include_next <sys/resource.h>

typedef unsigned long long rlim_t;

struct rlimit {
    rlim_t rlim_cur, rlim_max;
};

#define RLIM_INFINITY (~0ULL)
#define RLIMIT_NOFILE 7

int getrlimit(int resource, struct rlimit *limit);
