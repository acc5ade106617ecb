// A file that SQLite has open, and the operations on it that the VFS and the WAL index both use.
#pragma once
#include "base/errors.h"
#include <sqlite3.h>

struct file {
    sqlite3_file base;
    int descriptor, level;
    const char *path;
    struct wal_index *index;
};

// Whether the path that a file was opened by still leads to that file.
enum path_status { PATH_INTACT, PATH_REMOVED, PATH_REPLACED };
enum path_status path_status_of(const struct file *file);

// Like `open`, but a new file gets the permissions of `database`.
int open_with_mode_of(const char *database, const char *path, int how);

// Locks or unlocks a byte range without waiting. Returns SQLITE_OK, SQLITE_BUSY or SQLITE_IOERR_LOCK.
int lock_bytes(int descriptor, host_files_lock_kind_t kind, uint64_t start, uint64_t length);
#define UNLOCKED HOST_FILES_LOCK_KIND_UNLOCKED
#define SHARED HOST_FILES_LOCK_KIND_SHARED
#define EXCLUSIVE HOST_FILES_LOCK_KIND_EXCLUSIVE
