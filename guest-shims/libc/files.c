// Opening files, and the operations that only files support: seeking, positioned I/O, syncing and locking.
#include "libc/descriptors.h"
#include "libc/paths.h"
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

int open(const char *path, int flags, ...) {
    ABSOLUTE_OR(-1, absolute, path);
    mode_t mode = 0;
    if (flags & O_CREAT) {
        va_list arguments;
        va_start(arguments, flags);
        mode = without_umask(va_arg(arguments, mode_t));
        va_end(arguments);
    }
    host_files_open_flags_t how =
        (flags & O_RDONLY ? HOST_FILES_OPEN_FLAGS_READ : 0) | (flags & O_WRONLY ? HOST_FILES_OPEN_FLAGS_WRITE : 0) |
        (flags & O_APPEND ? HOST_FILES_OPEN_FLAGS_APPEND : 0) | (flags & O_CREAT ? HOST_FILES_OPEN_FLAGS_CREATE : 0) |
        (flags & O_EXCL ? HOST_FILES_OPEN_FLAGS_EXCLUSIVE : 0) |
        (flags & O_TRUNC ? HOST_FILES_OPEN_FLAGS_TRUNCATE : 0) |
        (flags & O_NOFOLLOW ? HOST_FILES_OPEN_FLAGS_NO_FOLLOW : 0);
    uint32_t number;
    if (!HOST(host_files_open(&absolute, how, mode, &number, &error))) return -1;
    return descriptor_add(number, (struct descriptor){.flags = flags & (O_RDWR | O_APPEND | O_NONBLOCK)});
}

// wasi-libc's `fopen` calls this.
int __wasilibc_open_nomode(const char *path, int flags) {
    return open(path, flags, 0666);
}

int mkstemp(char *pattern) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    size_t length = strlen(pattern);
    if (length < 6 || strcmp(pattern + length - 6, "XXXXXX") != 0) return fail(EINVAL);
    for (int attempt = 0; attempt < 100; attempt++) {
        uint64_t random = wasi_random_random_get_random_u64();
        for (size_t i = length - 6; i < length; i++, random /= 62) pattern[i] = letters[random % 62];
        int number = open(pattern, O_RDWR | O_CREAT | O_EXCL, 0600);
        if (number >= 0 || errno != EEXIST) return number;
    }
    return -1;
}

FILE *tmpfile(void) {
    char name[] = "/tmp/fileXXXXXX";
    int number = mkstemp(name);
    if (number < 0) return NULL;
    unlink(name);
    FILE *file = fdopen(number, "w+");
    if (!file) close(number);
    return file;
}

off_t __lseek(int number, off_t offset, int whence) {
    if (whence != SEEK_SET && whence != SEEK_CUR && whence != SEEK_END) return fail(EINVAL);
    host_files_origin_t origin = whence == SEEK_SET   ? HOST_FILES_ORIGIN_START
                                 : whence == SEEK_CUR ? HOST_FILES_ORIGIN_CURRENT
                                                      : HOST_FILES_ORIGIN_END;
    uint64_t position;
    return HOST(host_files_seek(number, offset, origin, &position, &error)) ? (off_t)position : -1;
}

// The name is in parentheses because wasi-libc also defines it as a macro.
off_t(lseek)(int number, off_t offset, int whence) {
    return __lseek(number, offset, whence);
}

// wasi-libc's `lseek` macro may expand to a call of this.
off_t __wasilibc_tell(int number) {
    return __lseek(number, 0, SEEK_CUR);
}

// PHP treats a short count from `pread` or `pwrite` as an error, so both loop.
ssize_t pread(int number, void *buffer, size_t capacity, off_t offset) {
    size_t total = 0, chunk;
    do {
        host_types_bytes_t data;
        if (!HOST(host_files_read_at(number, capacity - total, offset + total, &data, &error))) return -1;
        total += chunk = take_bytes(&data, (char *)buffer + total, capacity - total);
    } while (chunk > 0 && total < capacity);
    return total;
}

ssize_t pwrite(int number, const void *data, size_t length, off_t offset) {
    for (uint32_t total = 0, chunk; total < length; total += chunk) {
        host_types_bytes_t *rest = BYTES((char *)data + total, length - total);
        if (!HOST(host_files_write_at(number, rest, offset + total, &chunk, &error))) return -1;
    }
    return length;
}

int ftruncate(int number, off_t size) {
    return HOST(host_files_set_size(number, size, &error)) ? 0 : -1;
}

int fsync(int number) {
    return WAIT(WAIT_ALONE, host_files_sync(number, &error)) ? 0 : -1;
}

int fdatasync(int number) {
    return fsync(number);
}

// Waiting for a lock in the kernel would block one of the host's threads, so this polls with exponential backoff.
int flock(int number, int operation) {
    enum { FIRST_PAUSE = 500000, LONGEST_PAUSE = 16000000 };
    host_files_lock_kind_t kind = operation & LOCK_UN   ? HOST_FILES_LOCK_KIND_UNLOCKED
                                  : operation & LOCK_EX ? HOST_FILES_LOCK_KIND_EXCLUSIVE
                                                        : HOST_FILES_LOCK_KIND_SHARED;
    for (uint64_t pause = FIRST_PAUSE; !HOST(host_files_try_lock(number, kind, &error));) {
        if (errno != EAGAIN || operation & LOCK_NB) return -1;
        unsigned generation = descriptor_at(number)->generation;
        bool slept = task_sleep(WAIT_LOCK, pause);
        if (descriptor_at(number)->generation != generation) {
            current_task->lost_descriptor = true;
            current_task->resume(current_task);
        }
        if (!slept) return -1;
        if (pause < LONGEST_PAUSE) pause *= 2;
    }
    descriptor_note_lock(number, kind != HOST_FILES_LOCK_KIND_UNLOCKED);
    return 0;
}
