#include "libc/paths.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char working_directory[PATH_MAX] = "/";
static mode_t mask = 022;

bool make_absolute(const char *path, char buffer[static PATH_MAX], host_types_bytes_t *result) {
    if (!*path) return fail_with(HOST_TYPES_ERROR_NOT_FOUND);
    size_t length = *path == '/' ? strlen(path) : (size_t)snprintf(buffer, PATH_MAX, "%s/%s", working_directory, path);
    *result = (host_types_bytes_t){(uint8_t *)(*path == '/' ? path : buffer), length};
    return length < PATH_MAX || fail_with(HOST_TYPES_ERROR_NAME_TOO_LONG);
}

char *realpath(const char *path, char *resolved) {
    ABSOLUTE_OR(NULL, absolute, path);
    host_files_path_t found;
    if (!HOST(host_files_canonicalize(&absolute, &found, &error))) return NULL;
    size_t length = take_bytes(&found, absolute_buffer, PATH_MAX);
    if (length == PATH_MAX) {
        errno = ENAMETOOLONG;
        return NULL;
    }
    absolute_buffer[length] = '\0';
    return resolved ? strcpy(resolved, absolute_buffer) : strdup(absolute_buffer);
}

int chdir(const char *path) {
    // The trailing slash makes the host fail unless the path is a directory.
    char folder[PATH_MAX];
    if (!*path) return fail(ENOENT);
    if (snprintf(folder, sizeof folder, "%s/", path) >= PATH_MAX) return fail(ENAMETOOLONG);
    return realpath(folder, working_directory) ? 0 : -1;
}

void enter_known_directory(const char *path, size_t length) {
    if (length >= PATH_MAX) abort();
    memcpy(working_directory, path, length);
    working_directory[length] = '\0';
}

char *getcwd(char *buffer, size_t capacity) {
    if (!buffer) return strdup(working_directory);
    if (strlen(working_directory) < capacity) return strcpy(buffer, working_directory);
    errno = ERANGE;
    return NULL;
}

mode_t umask(mode_t new_mask) {
    mode_t old_mask = mask;
    mask = new_mask & 0777;
    return old_mask;
}

mode_t without_umask(mode_t mode) {
    return mode & ~mask;
}
