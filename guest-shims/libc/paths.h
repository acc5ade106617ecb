// The working directory and the umask. Both live in the guest: the host takes only absolute paths and final modes.
#pragma once
#include "base/errors.h"
#include <limits.h>
#include <sys/types.h>

// Points `result` at the absolute form of `path`, which it may build in `buffer`. On failure, sets errno and returns
// false.
bool make_absolute(const char *path, char buffer[static PATH_MAX], host_types_bytes_t *result);

// Declares `name`, the absolute form of `path` for the host, or returns `failure`.
#define ABSOLUTE_OR(failure, name, path) \
    char name##_buffer[PATH_MAX];        \
    host_types_bytes_t name;             \
    if (!make_absolute((path), name##_buffer, &name)) return (failure)

// Like `chdir` without the call to the host, for a path that is known to be canonical.
void enter_known_directory(const char *path, size_t length);

mode_t without_umask(mode_t mode);
