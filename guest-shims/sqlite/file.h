// SQLite's layer for files. It uses the locks of SQLite's own layer for Unix, so that other programs respect them.
#pragma once
#include "base/errors.h"
#include <sqlite3.h>

struct file {
    sqlite3_file base;
    int descriptor, level;
    const char *path;
    struct wal_index *index;
};

// What has become of the name by which a file was opened.
enum whereabouts { IN_PLACE, REMOVED, REPLACED };
enum whereabouts whereabouts_of(const struct file *file);

// As `open`, but a new file gets the permissions of `database`.
int open_with_mode_of(const char *database, const char *path, int how);

// Gives SQLITE_OK, SQLITE_BUSY or SQLITE_IOERR_LOCK.
int lock_bytes(int descriptor, host_files_lock_kind_t kind, uint64_t start, uint64_t length);
#define UNLOCKED HOST_FILES_LOCK_KIND_UNLOCKED
#define SHARED HOST_FILES_LOCK_KIND_SHARED
#define EXCLUSIVE HOST_FILES_LOCK_KIND_EXCLUSIVE

int wal_index_map(sqlite3_file *file, int region, int size, int may_extend, void volatile **memory);
int wal_index_lock(sqlite3_file *file, int first, int count, int flags);
void wal_index_barrier(sqlite3_file *file);
int wal_index_unmap(sqlite3_file *file, int remove);

// For a copy of an image.
void sqlite_forget_seed(void);
