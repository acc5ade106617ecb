#include "sqlite/vfs.h"
#include "libc/paths.h"
#include "sqlite/file.h"
#include "sqlite/wal_index.h"
#include "task/task.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

// The bytes that stand for each level of lock, as SQLite's file format has them.
enum { PENDING_BYTE = 1 << 30, RESERVED_BYTE, SHARED_FIRST, SHARED_BYTES = 510 };

#define FILE_OF(base) ((struct file *)(base))
#define DESCRIPTOR(base) FILE_OF(base)->descriptor

static int close_file(sqlite3_file *base) {
    return close(DESCRIPTOR(base)) == 0 ? SQLITE_OK : SQLITE_IOERR_CLOSE;
}

static int read_file(sqlite3_file *base, void *buffer, int length, sqlite3_int64 offset) {
    ssize_t got = pread(DESCRIPTOR(base), buffer, length, offset);
    if (got < 0) return SQLITE_IOERR_READ;
    memset((char *)buffer + got, 0, length - got);
    return got == length ? SQLITE_OK : SQLITE_IOERR_SHORT_READ;
}

static int write_file(sqlite3_file *base, const void *data, int length, sqlite3_int64 offset) {
    return pwrite(DESCRIPTOR(base), data, length, offset) >= 0 ? SQLITE_OK
           : errno == ENOSPC                                   ? SQLITE_FULL
                                                               : SQLITE_IOERR_WRITE;
}

static int truncate_file(sqlite3_file *base, sqlite3_int64 size) {
    return ftruncate(DESCRIPTOR(base), size) == 0 ? SQLITE_OK : SQLITE_IOERR_TRUNCATE;
}

static int sync_file(sqlite3_file *base, int) {
    return fsync(DESCRIPTOR(base)) == 0 ? SQLITE_OK : SQLITE_IOERR_FSYNC;
}

static int size_of_file(sqlite3_file *base, sqlite3_int64 *size) {
    return (*size = lseek(DESCRIPTOR(base), 0, SEEK_END)) >= 0 ? SQLITE_OK : SQLITE_IOERR_FSTAT;
}

// Whoever holds the pending byte keeps new readers out, so that a writer is not starved.
static int lock_file(sqlite3_file *base, int level) {
    struct file *file = FILE_OF(base);
    if (file->level >= level) return SQLITE_OK;
    int result, descriptor = file->descriptor;
    if (level == SQLITE_LOCK_SHARED) {
        if ((result = lock_bytes(descriptor, SHARED, PENDING_BYTE, 1))) return result;
        result = lock_bytes(descriptor, SHARED, SHARED_FIRST, SHARED_BYTES);
        lock_bytes(descriptor, UNLOCKED, PENDING_BYTE, 1);
    } else if (level == SQLITE_LOCK_RESERVED) {
        // SQLite checks for a moved database only when it opens a journal on disk, which some journal modes never do.
        if (path_status_of(file) == PATH_REPLACED) return SQLITE_READONLY_DBMOVED;
        result = lock_bytes(descriptor, EXCLUSIVE, RESERVED_BYTE, 1);
    } else {
        if (file->level == SQLITE_LOCK_RESERVED) {
            if ((result = lock_bytes(descriptor, EXCLUSIVE, PENDING_BYTE, 1))) return result;
            file->level = SQLITE_LOCK_PENDING;
        }
        result = lock_bytes(descriptor, EXCLUSIVE, SHARED_FIRST, SHARED_BYTES);
    }
    if (result == SQLITE_OK) file->level = level;
    return result;
}

static int unlock_file(sqlite3_file *base, int level) {
    struct file *file = FILE_OF(base);
    if (file->level <= level) return SQLITE_OK;
    file->level = level;
    if (level == SQLITE_LOCK_NONE) return lock_bytes(file->descriptor, UNLOCKED, PENDING_BYTE, 2 + SHARED_BYTES);
    int result = lock_bytes(file->descriptor, SHARED, SHARED_FIRST, SHARED_BYTES);
    return result ? result : lock_bytes(file->descriptor, UNLOCKED, PENDING_BYTE, 2);
}

// SQLite calls this when it finds a journal, which it rolls back and deletes unless the lock is held. If the database
// has been replaced, the journal belongs to the new file, so report the lock as held.
static int check_reserved(sqlite3_file *base, int *is_reserved) {
    bool by_another = false;
    bool is_known = HOST(host_files_is_locked(DESCRIPTOR(base), RESERVED_BYTE, &by_another, &error));
    *is_reserved =
        by_another || FILE_OF(base)->level >= SQLITE_LOCK_RESERVED || path_status_of(FILE_OF(base)) == PATH_REPLACED;
    return is_known ? SQLITE_OK : SQLITE_IOERR_CHECKRESERVEDLOCK;
}

static int control_file(sqlite3_file *base, int question, void *answer) {
    if (question != SQLITE_FCNTL_HAS_MOVED) return SQLITE_NOTFOUND;
    *(int *)answer = path_status_of(FILE_OF(base)) != PATH_INTACT;
    return SQLITE_OK;
}

static int sector_size(sqlite3_file *) {
    return 4096;
}

static int characteristics(sqlite3_file *) {
    return SQLITE_IOCAP_POWERSAFE_OVERWRITE | SQLITE_IOCAP_SUBPAGE_READ;
}

static const sqlite3_io_methods methods = {
    .iVersion = 2,
    .xClose = close_file,
    .xRead = read_file,
    .xWrite = write_file,
    .xTruncate = truncate_file,
    .xSync = sync_file,
    .xFileSize = size_of_file,
    .xLock = lock_file,
    .xUnlock = unlock_file,
    .xCheckReservedLock = check_reserved,
    .xFileControl = control_file,
    .xSectorSize = sector_size,
    .xDeviceCharacteristics = characteristics,
    .xShmMap = wal_index_map,
    .xShmLock = wal_index_lock,
    .xShmBarrier = wal_index_barrier,
    .xShmUnmap = wal_index_unmap,
};

// A journal's creation must reach the disk before the database changes, and its removal must too. As in SQLite's own
// VFS, a folder that cannot be opened for reading is skipped.
static bool sync_folder_of(const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(path, '/') - path + 1), path);
    int descriptor = open(folder, O_RDONLY);
    if (descriptor < 0) return true;
    // Some file systems cannot sync a folder.
    bool is_synced = fsync(descriptor) == 0 || errno == EINVAL;
    close(descriptor);
    return is_synced;
}

static int sync_new_file(sqlite3_file *base, int flags) {
    base->pMethods = &methods;
    int result = sync_file(base, flags);
    if (result == SQLITE_OK) sync_folder_of(FILE_OF(base)->path);
    return result;
}

static sqlite3_io_methods methods_until_synced;

static int open_named(const char *path, int flags, int how) {
    bool is_journal = flags & (SQLITE_OPEN_MAIN_JOURNAL | SQLITE_OPEN_WAL);
    if (is_journal && how & O_CREAT) return open_with_mode_of(sqlite3_filename_database(path), path, how);
    const char *model = flags & SQLITE_OPEN_URI ? sqlite3_uri_parameter(path, "modeof") : NULL;
    if (model) return open_with_mode_of(model, path, how);
    return open(path, how, flags & SQLITE_OPEN_DELETEONCLOSE ? 0600 : 0644);
}

static int open_file(sqlite3_vfs *, const char *path, sqlite3_file *base, int flags, int *granted) {
    char temporary[] = P_tmpdir "/sqliteXXXXXX";
    bool writes = flags & SQLITE_OPEN_READWRITE, creates = flags & SQLITE_OPEN_CREATE;
    bool is_new_journal = creates && flags & (SQLITE_OPEN_MAIN_JOURNAL | SQLITE_OPEN_SUPER_JOURNAL | SQLITE_OPEN_WAL);
    int how = (writes ? O_RDWR : O_RDONLY) | (creates ? O_CREAT : 0) | (flags & SQLITE_OPEN_EXCLUSIVE ? O_EXCL : 0);
    int descriptor = path ? open_named(path, flags, how) : mkstemp(temporary), failure = errno;
    if (descriptor < 0 && writes && path && failure != EISDIR) {
        flags = (flags & ~(SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE)) | SQLITE_OPEN_READONLY;
        descriptor = open(path, O_RDONLY);
    }
    *FILE_OF(base) = (struct file){.descriptor = descriptor, .path = path};
    if (descriptor < 0)
        return is_new_journal && (failure == EACCES || failure == EROFS) ? SQLITE_READONLY_DIRECTORY : SQLITE_CANTOPEN;
    if (flags & SQLITE_OPEN_DELETEONCLOSE) unlink(path ? path : temporary);
    if (granted) *granted = flags;
    base->pMethods = is_new_journal && path ? &methods_until_synced : &methods;
    return SQLITE_OK;
}

static int remove_file(sqlite3_vfs *, const char *path, int syncs_folder) {
    if (unlink(path) != 0) return errno == ENOENT ? SQLITE_IOERR_DELETE_NOENT : SQLITE_IOERR_DELETE;
    return !syncs_folder || sync_folder_of(path) ? SQLITE_OK : SQLITE_IOERR_DIR_FSYNC;
}

static int check_access(sqlite3_vfs *, const char *path, int kind, int *result) {
    struct stat status;
    *result = kind == SQLITE_ACCESS_EXISTS
                  ? stat(path, &status) == 0 && (status.st_size > 0 || !S_ISREG(status.st_mode))
                  : access(path, R_OK | W_OK) == 0;
    return SQLITE_OK;
}

// Resolves symbolic links, even dangling ones, so that a database has the same journal by whichever path it is opened.
static int full_path(sqlite3_vfs *, const char *path, int capacity, char *full) {
    enum { MAX_LINKS = 40 };
    char resolved[PATH_MAX];
    ABSOLUTE_OR(SQLITE_CANTOPEN, absolute, path);
    int length = snprintf(full, capacity, "%.*s", (int)absolute.len, absolute.ptr);
    for (int links = 0; links < MAX_LINKS && length < capacity; links++) {
        if (realpath(full, resolved))
            return snprintf(full, capacity, "%s", resolved) < capacity ? SQLITE_OK : SQLITE_CANTOPEN;
        ssize_t target_length = readlink(full, resolved, sizeof resolved);
        if (target_length <= 0) return SQLITE_OK;
        int kept = resolved[0] == '/' ? 0 : strrchr(full, '/') + 1 - full;
        length = kept + snprintf(full + kept, capacity - kept, "%.*s", (int)target_length, resolved);
    }
    return SQLITE_CANTOPEN;
}

static bool has_seed;

void sqlite_forget_seed(void) {
    if (has_seed) sqlite3_randomness(0, NULL);
}

static int fill_randomly(sqlite3_vfs *, int length, char *buffer) {
    has_seed = true;
    arc4random_buf(buffer, length);
    return length;
}

// SQLite sleeps only to wait for a lock.
static int sleep_for(sqlite3_vfs *, int microseconds) {
    return task_sleep(WAIT_LOCK, microseconds * UINT64_C(1000)) ? microseconds : 0;
}

static int current_time(sqlite3_vfs *, sqlite3_int64 *julian_milliseconds) {
    const sqlite3_int64 unix_epoch = 210866760000000;
    struct timeval now;
    gettimeofday(&now, NULL);
    *julian_milliseconds = unix_epoch + now.tv_sec * 1000 + now.tv_usec / 1000;
    return SQLITE_OK;
}

int sqlite3_os_init(void) {
    static sqlite3_vfs vfs = {
        .iVersion = 2,
        .szOsFile = sizeof(struct file),
        .mxPathname = 1024,
        .zName = "unix",
        .xOpen = open_file,
        .xDelete = remove_file,
        .xAccess = check_access,
        .xFullPathname = full_path,
        .xRandomness = fill_randomly,
        .xSleep = sleep_for,
        .xCurrentTimeInt64 = current_time,
    };
    methods_until_synced = methods;
    methods_until_synced.xSync = sync_new_file;
    return sqlite3_vfs_register(&vfs, true);
}

int sqlite3_os_end(void) {
    return SQLITE_OK;
}
