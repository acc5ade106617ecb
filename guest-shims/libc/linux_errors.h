// Linux's errors: their numbers, and glibc's texts for them, which programs compare with too.
#pragma once
#include <stdint.h>

// The extensions that have a constant for an error.
enum { IN_SOCKETS = 1, IN_PCNTL = 2 };

struct linux_error {
    const char *name, *text;
    // The value of errno in the guest, or 0 if WASI has no such error.
    uint8_t wasi;
    uint8_t extensions;
};

enum { LINUX_ERROR_COUNT = 134 };

// Indexed by Linux's number. One that is not in use has no name.
extern const struct linux_error linux_errors[LINUX_ERROR_COUNT];
