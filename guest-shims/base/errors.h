// Helpers for calling the host: its errors as errno, and byte strings in both directions.
#pragma once
#include "host.h"
#include <errno.h>
#include <string.h>

// Sets errno to the equivalent of the host's error, and returns false.
bool fail_with(host_types_error_t error);

// The host's error for a value of errno.
host_types_error_t error_of(int number);

// Calls an import that does not wait. The call must pass `&error`. On failure, sets errno and yields false.
#define HOST(call)                  \
    ({                              \
        host_types_error_t error;   \
        (call) || fail_with(error); \
    })

// Sets errno and returns -1, as a libc function does when it fails.
static inline int fail(int number) {
    errno = number;
    return -1;
}

// The most bytes that one read or write moves. The host traps a guest that passes it far more in one call.
enum { MAX_TRANSFER = 256 << 10 };

// A byte string for the host that borrows `data`, truncated to MAX_TRANSFER.
#define BYTES(data, length) \
    (&(host_types_bytes_t){(uint8_t *)(data), (length) < MAX_TRANSFER ? (length) : MAX_TRANSFER})
#define TEXT(string) BYTES((string), strlen(string))

// Copies bytes that the host has returned into `buffer`, frees them, and returns how many fitted.
size_t take_bytes(host_types_bytes_t *given, void *buffer, size_t capacity);
