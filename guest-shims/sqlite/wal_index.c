#include "sqlite/wal_index.h"
#include "sqlite/file.h"
#include "task/task.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    REGION_BYTES = 32 << 10,
    REGION_WORDS = REGION_BYTES / sizeof(uint32_t),
    DISK_BLOCK_BYTES = 4096,
    // The index of the lock that a writer takes.
    WRITE_LOCK = 0,
    // The bytes that SQLite locks: eight for its locks, and one that each connection holds while it is open.
    FIRST_LOCK = 120,
    IN_USE_BYTE = FIRST_LOCK + SQLITE_SHM_NLOCK,
    // An extra lock, which makes a synchronisation with the file atomic.
    SYNC_BYTE,
};

struct region {
    uint32_t used[REGION_WORDS], in_file[REGION_WORDS];
};

struct wal_index {
    int descriptor, count;
    struct region **regions;
    char *path;
    // A synchronisation has failed. A barrier cannot report an error, so the next lock does.
    bool is_broken;
    bool is_read_only;
    // The connection counts as a user of the file. Only a read-only one can be open without that.
    bool is_attached;
};

// Polls for the lock. Its holder never waits, but may have been preempted.
static bool lock_for_sync(int descriptor, host_files_lock_kind_t kind) {
    for (int result; (result = lock_bytes(descriptor, kind, SYNC_BYTE, 1)) != SQLITE_OK;) {
        if (result != SQLITE_BUSY) return false;
        // An interruption is ignored: even past its time limit, a task must leave the index consistent.
        task_sleep(WAIT_ALONE, 100000);
    }
    return true;
}

static bool write_changes(int descriptor, const struct region *region, off_t offset) {
    for (size_t start = 0, end; start < REGION_WORDS; start = end + 1) {
        for (end = start; end < REGION_WORDS && region->used[end] != region->in_file[end];) end++;
        if (end > start && pwrite(descriptor, &region->used[start], (end - start) * 4, offset + start * 4) < 0)
            return false;
    }
    return true;
}

static int synchronize(struct wal_index *index) {
    bool is_ok = !index->is_broken && lock_for_sync(index->descriptor, index->is_read_only ? SHARED : EXCLUSIVE);
    // Go backwards, so that the header in the first region never refers to entries that are not written yet.
    for (int i = index->count - 1; is_ok && i >= 0; i--) {
        struct region *region = index->regions[i];
        off_t offset = (off_t)i * REGION_BYTES;
        is_ok = write_changes(index->descriptor, region, offset) &&
                pread(index->descriptor, region->used, REGION_BYTES, offset) == REGION_BYTES;
        memcpy(region->in_file, region->used, REGION_BYTES);
    }
    lock_bytes(index->descriptor, UNLOCKED, SYNC_BYTE, 1);
    index->is_broken = !is_ok;
    return is_ok ? SQLITE_OK : SQLITE_IOERR_SHMLOCK;
}

// Registers a connection as a user of the index. The first one empties the file, which may be left from a crash.
static int attach(int descriptor) {
    if (!lock_for_sync(descriptor, EXCLUSIVE)) return SQLITE_IOERR_SHMOPEN;
    bool is_first = lock_bytes(descriptor, EXCLUSIVE, IN_USE_BYTE, 1) == SQLITE_OK;
    int result = is_first && ftruncate(descriptor, 0) != 0 ? SQLITE_IOERR_SHMOPEN
                                                           : lock_bytes(descriptor, SHARED, IN_USE_BYTE, 1);
    lock_bytes(descriptor, UNLOCKED, SYNC_BYTE, 1);
    return result;
}

// A connection that cannot write may trust the file only while another keeps it up to date. Otherwise SQLite is told to
// build an index of its own in memory, and asks again for each transaction.
static int attach_read_only(int descriptor) {
    if (!lock_for_sync(descriptor, SHARED)) return SQLITE_IOERR_SHMOPEN;
    bool is_in_use = false;
    int result = !HOST(host_files_is_locked(descriptor, IN_USE_BYTE, &is_in_use, &error)) ? SQLITE_IOERR_LOCK
                 : is_in_use ? lock_bytes(descriptor, SHARED, IN_USE_BYTE, 1)
                             : SQLITE_READONLY_CANTINIT;
    lock_bytes(descriptor, UNLOCKED, SYNC_BYTE, 1);
    return result;
}

static int open_index(struct file *file) {
    struct wal_index *index = file->index = calloc(1, sizeof *index);
    if (!index) return SQLITE_NOMEM;
    index->descriptor = -1;
    if (asprintf(&index->path, "%s-shm", file->path) >= 0) {
        if (!sqlite3_uri_boolean(file->path, "readonly_shm", false))
            index->descriptor = open_with_mode_of(file->path, index->path, O_RDWR | O_CREAT);
        index->is_read_only = index->descriptor < 0;
        if (index->is_read_only) index->descriptor = open(index->path, O_RDONLY | O_NOFOLLOW);
    }
    if (index->descriptor >= 0) return SQLITE_OK;
    wal_index_unmap(&file->base, false);
    return SQLITE_CANTOPEN;
}

static int use_index(struct file *file) {
    int result = file->index ? SQLITE_OK : open_index(file);
    if (result != SQLITE_OK || file->index->is_attached) return result;
    result = (file->index->is_read_only ? attach_read_only : attach)(file->index->descriptor);
    file->index->is_attached = result == SQLITE_OK;
    if (result != SQLITE_OK && !file->index->is_read_only) wal_index_unmap(&file->base, false);
    return result;
}

// Writes a byte to each new block, so that a full disk is reported now. With a sparse file, the error would come in the
// barrier that publishes a commit, which cannot report it.
static bool extend(int descriptor, off_t size, off_t needed) {
    for (off_t end = (size / DISK_BLOCK_BYTES + 1) * DISK_BLOCK_BYTES; end <= needed; end += DISK_BLOCK_BYTES) {
        if (pwrite(descriptor, "", 1, end - 1) < 0) return false;
    }
    return true;
}

int wal_index_map(sqlite3_file *base, int wanted, int size, int may_extend, void volatile **memory) {
    struct file *file = (struct file *)base;
    *memory = NULL;
    int result = size != REGION_BYTES ? SQLITE_IOERR_SHMSIZE : use_index(file);
    if (result != SQLITE_OK) return result;
    struct wal_index *index = file->index;
    int success = index->is_read_only ? SQLITE_READONLY : SQLITE_OK;
    off_t needed = (wanted + 1LL) * REGION_BYTES;
    off_t present = wanted < index->count ? needed : lseek(index->descriptor, 0, SEEK_END);
    if (present < 0) return SQLITE_IOERR_SHMSIZE;
    if (present < needed) {
        if (!may_extend) return success;
        // Only the holder of the write lock extends the file, so this cannot race.
        if (!extend(index->descriptor, present, needed)) return errno == ENOSPC ? SQLITE_FULL : SQLITE_IOERR_SHMSIZE;
    }
    while (index->count <= wanted) {
        struct region **regions = realloc(index->regions, (index->count + 1) * sizeof *regions);
        if (regions) index->regions = regions;
        if (!regions || !(regions[index->count] = calloc(1, sizeof **regions))) return SQLITE_NOMEM;
        if (++index->count > wanted) result = synchronize(index);
    }
    *memory = index->regions[wanted]->used;
    return result == SQLITE_OK ? success : result;
}

int wal_index_lock(sqlite3_file *base, int first, int count, int flags) {
    struct wal_index *index = ((struct file *)base)->index;
    if (!index) return SQLITE_IOERR_SHMLOCK;
    if (flags & SQLITE_SHM_UNLOCK) {
        // Nothing is written under a shared lock.
        if (flags & SQLITE_SHM_EXCLUSIVE) synchronize(index);
        return lock_bytes(index->descriptor, UNLOCKED, FIRST_LOCK + first, count);
    }
    // Refuse to write to a database that was removed or replaced. The log would be lost, or applied to the new file.
    if (first == WRITE_LOCK && flags & SQLITE_SHM_EXCLUSIVE && path_status_of((struct file *)base) != PATH_INTACT)
        return SQLITE_READONLY_DBMOVED;
    int result =
        lock_bytes(index->descriptor, flags & SQLITE_SHM_SHARED ? SHARED : EXCLUSIVE, FIRST_LOCK + first, count);
    if (result == SQLITE_OK && (result = synchronize(index)) != SQLITE_OK) {
        lock_bytes(index->descriptor, UNLOCKED, FIRST_LOCK + first, count);
    }
    return result;
}

void wal_index_barrier(sqlite3_file *base) {
    struct wal_index *index = ((struct file *)base)->index;
    if (index) synchronize(index);
}

int wal_index_unmap(sqlite3_file *base, int remove) {
    struct wal_index *index = ((struct file *)base)->index;
    if (!index) return SQLITE_OK;
    if (remove) unlink(index->path);
    close(index->descriptor);
    while (index->count > 0) free(index->regions[--index->count]);
    free(index->regions);
    free(index->path);
    free(index);
    ((struct file *)base)->index = NULL;
    return SQLITE_OK;
}
