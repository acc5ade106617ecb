// Replaces wasi-libc's header, whose storage is too small for a Unix socket's address.
#pragma once
#include <__typedef_sa_family_t.h>

struct sockaddr_storage {
    __attribute__((aligned(__BIGGEST_ALIGNMENT__))) sa_family_t ss_family;
    char __ss_data[126];
};
