#include "sqlite/file.h"
#include <fcntl.h>
#include <sys/stat.h>

int lock_bytes(int descriptor, host_files_lock_kind_t kind, uint64_t start, uint64_t length) {
    if (HOST(host_files_try_lock_range(descriptor, kind, start, length, &error))) return SQLITE_OK;
    return errno == EAGAIN ? SQLITE_BUSY : SQLITE_IOERR_LOCK;
}

enum path_status path_status_of(const struct file *file) {
    struct stat opened, named;
    if (!file->path || fstat(file->descriptor, &opened) != 0) return PATH_INTACT;
    if (stat(file->path, &named) != 0) return PATH_REMOVED;
    return named.st_ino == opened.st_ino && named.st_dev == opened.st_dev ? PATH_INTACT : PATH_REPLACED;
}

// The umask does not apply, so that exactly the users who can use the database can use its journal.
int open_with_mode_of(const char *database, const char *path, int how) {
    struct stat status;
    if (stat(database, &status) != 0) return -1;
    mode_t mask = umask(0);
    int descriptor = open(path, how | O_NOFOLLOW, status.st_mode & 0777);
    umask(mask);
    return descriptor;
}
