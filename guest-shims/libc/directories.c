// Listing directories, and creating, renaming and removing their entries.
#include "libc/paths.h"
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct _DIR {
    char *path;
    uint32_t descriptor;
    int dots_given;
    host_files_list_bytes_t names;
    size_t next_name;
    union {
        struct dirent entry;
        char room[sizeof(struct dirent) + NAME_MAX + 1];
    };
};

DIR *opendir(const char *path) {
    ABSOLUTE_OR(NULL, absolute, path);
    DIR *directory = calloc(1, sizeof *directory);
    if (!directory) return NULL;
    directory->path = strndup((char *)absolute.ptr, absolute.len);
    if (directory->path && HOST(host_files_open_directory(&absolute, &directory->descriptor, &error))) return directory;
    free(directory->path);
    free(directory);
    return NULL;
}

static void drop_names(DIR *directory) {
    host_files_list_bytes_free(&directory->names);
    directory->names.len = directory->next_name = 0;
}

struct dirent *readdir(DIR *directory) {
    directory->entry.d_type = DT_UNKNOWN;
    if (directory->dots_given < 2) {
        strcpy(directory->entry.d_name, directory->dots_given++ == 0 ? "." : "..");
        return &directory->entry;
    }
    if (directory->next_name == directory->names.len) {
        drop_names(directory);
        if (!HOST(host_files_read_directory(directory->descriptor, &directory->names, &error))) return NULL;
        if (directory->names.len == 0) return NULL;
    }
    host_types_bytes_t name = directory->names.ptr[directory->next_name++];
    snprintf(directory->entry.d_name, NAME_MAX + 1, "%.*s", (int)name.len, name.ptr);
    return &directory->entry;
}

// If the directory has been removed, the stream keeps its position.
void rewinddir(DIR *directory) {
    uint32_t again;
    if (!HOST(host_files_open_directory(TEXT(directory->path), &again, &error))) return;
    close(directory->descriptor);
    drop_names(directory);
    directory->descriptor = again;
    directory->dots_given = 0;
}

int closedir(DIR *directory) {
    int result = close(directory->descriptor);
    drop_names(directory);
    free(directory->path);
    free(directory);
    return result;
}

int scandir(const char *path, struct dirent ***result, int (*wanted)(const struct dirent *),
            int (*compare)(const struct dirent **, const struct dirent **)) {
    DIR *directory = opendir(path);
    if (!directory) return -1;
    struct dirent **entries = NULL;
    int count = 0;
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (wanted && !wanted(entry)) continue;
        size_t size = sizeof *entry + strlen(entry->d_name) + 1;
        entries = realloc(entries, (count + 1) * sizeof *entries);
        if (!entries || !(entries[count] = malloc(size))) abort();
        memcpy(entries[count++], entry, size);
    }
    closedir(directory);
    if (compare) qsort(entries, count, sizeof *entries, (int (*)(const void *, const void *))compare);
    *result = entries;
    return count;
}

int mkdir(const char *path, mode_t mode) {
    ABSOLUTE_OR(-1, absolute, path);
    return HOST(host_files_make_directory(&absolute, without_umask(mode), &error)) ? 0 : -1;
}

int rmdir(const char *path) {
    ABSOLUTE_OR(-1, absolute, path);
    return HOST(host_files_remove_directory(&absolute, &error)) ? 0 : -1;
}

int unlink(const char *path) {
    ABSOLUTE_OR(-1, absolute, path);
    return HOST(host_files_remove_file(&absolute, &error)) ? 0 : -1;
}

int remove(const char *path) {
    return unlink(path) == 0 ? 0 : errno == EISDIR ? rmdir(path) : -1;
}

int rename(const char *old_path, const char *new_path) {
    ABSOLUTE_OR(-1, old, old_path);
    ABSOLUTE_OR(-1, new, new_path);
    return HOST(host_files_rename(&old, &new, &error)) ? 0 : -1;
}

int link(const char *old_path, const char *new_path) {
    ABSOLUTE_OR(-1, old, old_path);
    ABSOLUTE_OR(-1, new, new_path);
    return HOST(host_files_hard_link(&old, &new, &error)) ? 0 : -1;
}

int symlink(const char *target, const char *path) {
    ABSOLUTE_OR(-1, absolute, path);
    return HOST(host_files_symbolic_link(TEXT(target), &absolute, &error)) ? 0 : -1;
}

ssize_t readlink(const char *path, char *buffer, size_t capacity) {
    ABSOLUTE_OR(-1, absolute, path);
    host_files_path_t target;
    return HOST(host_files_read_link(&absolute, &target, &error)) ? (ssize_t)take_bytes(&target, buffer, capacity) : -1;
}

// `glob` calls this. A path cannot be relative to an open directory.
int fstatat(int directory, const char *path, struct stat *status, int flags) {
    if (directory != AT_FDCWD) return fail(ENOTSUP);
    return flags & AT_SYMLINK_NOFOLLOW ? lstat(path, status) : stat(path, status);
}
