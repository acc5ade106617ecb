// Replaces wasi-libc's header, whose address has no path.
#pragma once
#include <sys/socket.h>

struct sockaddr_un {
    sa_family_t sun_family;
    char sun_path[108];
};
