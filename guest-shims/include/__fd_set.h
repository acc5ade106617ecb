// Replaces wasi-libc's descriptor sets: lists of at most 1,024 entries, searched on every use.
#pragma once
#include <__typedef_fd_set.h>

#define FD_ZERO(set) ((void)__builtin_memset((set), 0, sizeof(fd_set)))
#define FD_SET(descriptor, set) ((void)((set)->fds_bits[(descriptor) / 32] |= 1u << ((descriptor) % 32)))
#define FD_CLR(descriptor, set) ((void)((set)->fds_bits[(descriptor) / 32] &= ~(1u << ((descriptor) % 32))))
#define FD_ISSET(descriptor, set) (((set)->fds_bits[(descriptor) / 32] >> ((descriptor) % 32)) & 1)
