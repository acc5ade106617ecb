// The working directory and the umask are the guest's own: the host takes only absolute paths and final modes.
#pragma once
#include "base/errors.h"
#include <limits.h>
#include <sys/types.h>

// Points `result` at `path` made absolute, which may be in `buffer`. On failure it sets errno and gives false.
bool make_absolute(const char *path, char buffer[static PATH_MAX], host_types_bytes_t *result);

// Declares `name`, the absolute form of `path` for the host, or returns `failure`.
#define ABSOLUTE_OR(failure, name, path) \
    char name##_buffer[PATH_MAX];        \
    host_types_bytes_t name;             \
    if (!make_absolute((path), name##_buffer, &name)) return (failure)

// As `chdir`, for a folder whose path is known to be absolute and to have no link in it. The host is not asked.
void enter_known_directory(const char *path, size_t length);

mode_t without_umask(mode_t mode);
