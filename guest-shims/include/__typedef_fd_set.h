#pragma once
#include <__macro_FD_SETSIZE.h>

typedef struct {
    unsigned fds_bits[FD_SETSIZE / 32];
} fd_set;
