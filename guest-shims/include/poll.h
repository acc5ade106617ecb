#pragma once
#include_next <poll.h>

#ifndef POLLPRI
#define POLLPRI 0x200
#endif
