// The imports that take a path, on the folders that `wasmtime --dir` has preopened.
#include "base/errors.h"
#include "standalone/descriptors.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <wasi/libc-find-relpath.h>

typedef host_types_bytes_t *bytes;
typedef host_types_error_t *error;

// Splits the path `name` into a preopened `name_folder` and a relative `name_path`, or returns ENOENT.
#define FIND(name)                                                                              \
    char name##_text[PATH_MAX];                                                                 \
    const char *name##_path;                                                                    \
    snprintf(name##_text, PATH_MAX, "%.*s", (int)name->len, name->ptr);                         \
    int name##_folder = __wasilibc_find_abspath(name##_text, &(const char *){0}, &name##_path); \
    if (name##_folder < 0) return succeeds(ENOENT, error)

#define AT(name) name##_folder, name##_path

// The position in each open directory's listing.
static __wasi_dircookie_t cookies[FD_SETSIZE];

static bool open_path(bytes path, host_files_open_flags_t how, __wasi_oflags_t more, uint32_t *file, error error) {
    FIND(path);
#define IF(flag, value) (how & HOST_FILES_OPEN_FLAGS_##flag ? value : 0)
    __wasi_oflags_t flags =
        IF(CREATE, __WASI_OFLAGS_CREAT) | IF(EXCLUSIVE, __WASI_OFLAGS_EXCL) | IF(TRUNCATE, __WASI_OFLAGS_TRUNC) | more;
    __wasi_rights_t rights = IF(READ, __WASI_RIGHTS_FD_READ) | IF(WRITE, __WASI_RIGHTS_FD_WRITE);
    __wasi_fd_t opened;
    return succeeds(__wasi_path_open(path_folder, !IF(NO_FOLLOW, true), path_path, flags, rights, 0,
                                     IF(APPEND, __WASI_FDFLAGS_APPEND), &opened),
                    error) &&
           allocate_descriptor(opened, file, error);
}

bool host_files_open(bytes path, host_files_open_flags_t how, uint32_t, uint32_t *file, error error) {
    return open_path(path, how, 0, file, error);
}

bool host_files_open_directory(bytes path, uint32_t *directory, error error) {
    if (!open_path(path, HOST_FILES_OPEN_FLAGS_READ, __WASI_OFLAGS_DIRECTORY, directory, error)) return false;
    cookies[*directory] = 0;
    return true;
}

// Returns one name for each call.
bool host_files_read_directory(uint32_t directory, host_files_list_bytes_t *names, error error) {
    struct {
        __wasi_dirent_t head;
        char name[NAME_MAX + 1];
    } entry;
    *names = (host_files_list_bytes_t){0};
    do {
        size_t length;
        __wasi_errno_t result =
            __wasi_fd_readdir(to_wasi(directory), (uint8_t *)&entry, sizeof entry, cookies[directory], &length);
        if (result != 0 || length == 0) return succeeds(result, error);
        cookies[directory] = entry.head.d_next;
        entry.name[entry.head.d_namlen < NAME_MAX ? entry.head.d_namlen : NAME_MAX] = '\0';
    } while (strcmp(entry.name, ".") == 0 || strcmp(entry.name, "..") == 0);
    *names = (host_files_list_bytes_t){malloc(sizeof *names->ptr), 1};
    if (!names->ptr || !(names->ptr->ptr = (uint8_t *)strdup(entry.name))) abort();
    names->ptr->len = strlen(entry.name);
    return true;
}

// WASI has no permissions, so a mode has only the type.
static bool describe(__wasi_errno_t result, __wasi_filestat_t *file, host_files_metadata_t *metadata, error error) {
    enum { SECOND = 1000000000 };
    if (!succeeds(result, error)) return false;
    uint32_t mode = file->filetype == __WASI_FILETYPE_DIRECTORY       ? S_IFDIR
                    : file->filetype == __WASI_FILETYPE_REGULAR_FILE  ? S_IFREG
                    : file->filetype == __WASI_FILETYPE_SYMBOLIC_LINK ? S_IFLNK
                                                                      : S_IFCHR;
    *metadata = (host_files_metadata_t){.device = file->dev,
                                        .inode = file->ino,
                                        .links = file->nlink,
                                        .size = file->size,
                                        .accessed = file->atim / SECOND,
                                        .modified = file->mtim / SECOND,
                                        .changed = file->ctim / SECOND,
                                        .mode = mode};
    return true;
}

bool host_files_stat(bytes path, bool follow, host_files_metadata_t *metadata, error error) {
    FIND(path);
    __wasi_filestat_t file;
    return describe(__wasi_path_filestat_get(path_folder, follow, path_path, &file), &file, metadata, error);
}

bool host_files_stat_open(uint32_t descriptor, host_files_metadata_t *metadata, error error) {
    __wasi_filestat_t file;
    return describe(__wasi_fd_filestat_get(to_wasi(descriptor), &file), &file, metadata, error);
}

bool host_files_check_access(bytes path, host_files_permissions_t, error error) {
    return host_files_stat(path, true, &(host_files_metadata_t){0}, error);
}

// Removes `.` and `..`, but does not resolve links, since WASI follows those only within one preopened folder.
bool host_files_canonicalize(bytes path, bytes found, error error) {
    if (!host_files_check_access(path, 0, error)) return false;
    char *given = strndup((char *)path->ptr, path->len), *end, *plain = end = calloc(path->len + 2, 1);
    if (!given || !plain) abort();
    for (char *rest = given, *name; (name = strsep(&rest, "/"));) {
        if (strcmp(name, "..") == 0) {
            while (end > plain && *--end != '/') {
            }
        } else if (*name && strcmp(name, ".") != 0) {
            end += sprintf(end, "/%s", name);
        }
    }
    free(given);
    if (end == plain) *end++ = '/';
    *found = (host_types_bytes_t){(uint8_t *)plain, end - plain};
    return true;
}

bool host_files_read_link(bytes path, bytes target, error error) {
    FIND(path);
    if (!(target->ptr = malloc(PATH_MAX))) return succeeds(ENOMEM, error);
    return succeeds(__wasi_path_readlink(AT(path), target->ptr, PATH_MAX, &target->len), error) ||
           (free(target->ptr), false);
}

bool host_files_make_directory(bytes path, uint32_t, error error) {
    FIND(path);
    return succeeds(__wasi_path_create_directory(AT(path)), error);
}

bool host_files_remove_directory(bytes path, error error) {
    FIND(path);
    return succeeds(__wasi_path_remove_directory(AT(path)), error);
}

bool host_files_remove_file(bytes path, error error) {
    FIND(path);
    return succeeds(__wasi_path_unlink_file(AT(path)), error);
}

// There is no host that could remove the file after this program ends.
bool host_files_remove_at_exit(bytes, error error) {
    return succeeds(ENOTSUP, error);
}

bool host_files_rename(bytes old, bytes new, error error) {
    FIND(old);
    FIND(new);
    return succeeds(__wasi_path_rename(AT(old), AT(new)), error);
}

bool host_files_hard_link(bytes old, bytes new, error error) {
    FIND(old);
    FIND(new);
    return succeeds(__wasi_path_link(old_folder, 0, old_path, AT(new)), error);
}

bool host_files_symbolic_link(bytes target, bytes link, error error) {
    FIND(link);
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%.*s", (int)target->len, target->ptr);
    return succeeds(__wasi_path_symlink(text, AT(link)), error);
}

bool host_files_set_times(bytes path, int64_t accessed, int64_t modified, error error) {
    FIND(path);
    return succeeds(__wasi_path_filestat_set_times(path_folder, true, path_path, accessed * 1000000000,
                                                   modified * 1000000000, __WASI_FSTFLAGS_ATIM | __WASI_FSTFLAGS_MTIM),
                    error);
}
