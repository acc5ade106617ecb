// How the shims call the host and fail.
#pragma once
#include "host.h"
#include <errno.h>
#include <string.h>

// Sets errno, and gives false.
bool fail_with(host_types_error_t error);

// The other way.
host_types_error_t error_of(int number);

// Calls an import that does not wait, which must be given `&error`. On failure it sets errno and gives false.
#define HOST(call)                  \
    ({                              \
        host_types_error_t error;   \
        (call) || fail_with(error); \
    })

// Sets errno, and gives -1.
static inline int fail(int number) {
    errno = number;
    return -1;
}

// The host traps a guest that hands it too much at once, and moves no more than this.
enum { MAX_TRANSFER = 256 << 10 };

// As much of `data` as one call moves.
#define BYTES(data, length) \
    (&(host_types_bytes_t){(uint8_t *)(data), (length) < MAX_TRANSFER ? (length) : MAX_TRANSFER})
#define TEXT(string) BYTES((string), strlen(string))

// Copies what the host gave to `buffer`, frees it, and returns how many bytes fitted.
size_t take_bytes(host_types_bytes_t *given, void *buffer, size_t capacity);
