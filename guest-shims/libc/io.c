// Reading, writing, closing and configuring a descriptor, whatever it stands for.
#include "base/errors.h"
#include "libc/descriptors.h"
#include "libc/poll.h"
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t read(int number, void *buffer, size_t capacity) {
    if (!descriptor_is_free(number)) return -1;
    if (descriptor_at(number)->socket_type) return recvfrom(number, buffer, capacity, 0, NULL, NULL);
    host_types_bytes_t data;
    while (!HOST(host_descriptors_read(number, capacity, &data, &error))) {
        if (!poll_before_retry(number, POLLIN, false)) return -1;
    }
    return take_bytes(&data, buffer, capacity);
}

ssize_t write(int number, const void *data, size_t length) {
    return send(number, data, length, 0);
}

// `readv` and `writev` move only the first buffer that is not empty. POSIX allows a short count, and stdio handles it.
ssize_t readv(int number, const struct iovec *vectors, int count) {
    for (int i = 0; i < count; i++) {
        if (vectors[i].iov_len > 0) return read(number, vectors[i].iov_base, vectors[i].iov_len);
    }
    return 0;
}

ssize_t writev(int number, const struct iovec *vectors, int count) {
    for (int i = 0; i < count; i++) {
        if (vectors[i].iov_len > 0) return write(number, vectors[i].iov_base, vectors[i].iov_len);
    }
    return 0;
}

int close(int number) {
    if (!HOST(host_descriptors_close(number, &error))) return -1;
    struct descriptor *descriptor = descriptor_at(number);
    struct task *parked = descriptor->parked;
    *descriptor = (struct descriptor){.generation = descriptor->generation + 1};
    if (parked) {
        parked->lost_descriptor = true;
        host_tasks_wake(parked->id);
    }
    return 0;
}

int dup(int number) {
    uint32_t copy;
    if (!HOST(host_descriptors_duplicate(number, &copy, &error))) return -1;
    descriptor_add(copy, *descriptor_at(number));
    descriptor_at(copy)->parked = NULL;
    return copy;
}

// The table has flags for each descriptor that this instance has opened. Only the host knows of an inherited one.
static bool is_open(int number) {
    struct descriptor *descriptor = descriptor_at(number);
    return descriptor && (descriptor->flags || fstat(number, &(struct stat){0}) == 0 || errno != EBADF);
}

int __isatty(int number) {
    if (host_descriptors_is_terminal(number)) return 1;
    if (is_open(number)) errno = ENOTTY;
    return 0;
}

int isatty(int number) {
    return __isatty(number);
}

static void set_nonblocking(struct descriptor *descriptor, bool on) {
    descriptor->flags = on ? descriptor->flags | O_NONBLOCK : descriptor->flags & ~O_NONBLOCK;
}

int fcntl(int number, int command, ...) {
    if (!is_open(number)) return -1;
    struct descriptor *descriptor = descriptor_at(number);
    switch (command) {
    case F_GETFL:
        return descriptor->flags;
    case F_SETFL: {
        va_list arguments;
        va_start(arguments, command);
        set_nonblocking(descriptor, va_arg(arguments, int) & O_NONBLOCK);
        va_end(arguments);
        return 0;
    }
    // Nothing is ever executed, so no descriptor survives an exec.
    case F_GETFD:
        return FD_CLOEXEC;
    case F_SETFD:
        return 0;
    default:
        return fail(EINVAL);
    }
}

int ioctl(int number, int request, ...) {
    struct descriptor *descriptor = descriptor_at(number);
    if (!descriptor) return -1;
    if (request != FIONBIO) return fail(ENOTTY);
    va_list arguments;
    va_start(arguments, request);
    set_nonblocking(descriptor, *va_arg(arguments, int *));
    va_end(arguments);
    return 0;
}

int getdtablesize(void) {
    return FD_SETSIZE;
}
