// Reading, writing and closing, whatever a descriptor stands for.
#include "libc/descriptors.h"
#include "base/errors.h"
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

static struct descriptor descriptors[FD_SETSIZE];
int descriptor_limit;

struct descriptor *descriptor_at(int number) {
    if (number >= 0 && number < FD_SETSIZE) return &descriptors[number];
    errno = EBADF;
    return NULL;
}

int descriptor_add(uint32_t number, struct descriptor descriptor) {
    descriptor.closings = descriptors[number].closings;
    descriptors[number] = descriptor;
    if ((int)number >= descriptor_limit) descriptor_limit = number + 1;
    return (int)number;
}

void descriptor_note_lock(int number, bool is_locked) {
    if (!descriptors[number].is_locked) descriptors[number].locker = current_task->id;
    descriptors[number].is_locked = is_locked;
}

bool descriptor_is_free(int number) {
    struct descriptor *descriptor = descriptor_at(number);
    if (descriptor && descriptor->parked) errno = EAGAIN;
    return descriptor && !descriptor->parked;
}

bool descriptor_wait_to_retry(int number, short events, bool dont_wait) {
    if (errno != EAGAIN) return false;
    if (current_task->interrupted) {
        if (!dont_wait) conversation_note_interruption(number);
        errno = ECANCELED;
        return false;
    }
    if (dont_wait || descriptors[number].flags & O_NONBLOCK) return false;
    int timeout = descriptors[number].timeouts[events == POLLOUT];
    int ready = poll(&(struct pollfd){.fd = number, .events = events}, 1, timeout ? timeout : -1);
    if (ready == 0) errno = EAGAIN;
    return ready > 0;
}

ssize_t read(int number, void *buffer, size_t capacity) {
    if (!descriptor_is_free(number)) return -1;
    if (descriptors[number].socket_type) return recvfrom(number, buffer, capacity, 0, NULL, NULL);
    host_types_bytes_t data;
    while (!HOST(host_descriptors_read(number, capacity, &data, &error))) {
        if (!descriptor_wait_to_retry(number, POLLIN, false)) return -1;
    }
    return take_bytes(&data, buffer, capacity);
}

ssize_t send(int number, const void *data, size_t length, int flags) {
    if (flags & MSG_OOB) return fail(ENOTSUP);
    if (!descriptor_is_free(number)) return -1;
    if (descriptors[number].conversation.is_severed) return fail(EPIPE);
    size_t total = 0;
    do {
        uint32_t written;
        if (HOST(host_descriptors_write(number, BYTES((char *)data + total, length - total), &written, &error))) {
            total += written;
            conversation_note_sent(number);
        } else if (!descriptor_wait_to_retry(number, POLLOUT, flags & MSG_DONTWAIT)) {
            return total > 0 ? (ssize_t)total : -1;
        }
    } while (total < length);
    return total;
}

ssize_t write(int number, const void *data, size_t length) {
    return send(number, data, length, 0);
}

// A short count is allowed, and stdio copes with it.
ssize_t readv(int number, const struct iovec *parts, int count) {
    for (int i = 0; i < count; i++) {
        if (parts[i].iov_len > 0) return read(number, parts[i].iov_base, parts[i].iov_len);
    }
    return 0;
}

ssize_t writev(int number, const struct iovec *parts, int count) {
    for (int i = 0; i < count; i++) {
        if (parts[i].iov_len > 0) return write(number, parts[i].iov_base, parts[i].iov_len);
    }
    return 0;
}

int close(int number) {
    if (!HOST(host_descriptors_close(number, &error))) return -1;
    struct task *parked = descriptors[number].parked;
    descriptors[number] = (struct descriptor){.closings = descriptors[number].closings + 1};
    if (parked) {
        parked->lost_descriptor = true;
        host_tasks_wake(parked->id);
    }
    return 0;
}

int dup(int number) {
    uint32_t copy;
    if (!HOST(host_descriptors_duplicate(number, &copy, &error))) return -1;
    descriptor_add(copy, descriptors[number]);
    descriptors[copy].parked = NULL;
    return copy;
}

int __isatty(int number) {
    if (host_descriptors_is_terminal(number)) return 1;
    errno = ENOTTY;
    return 0;
}

int isatty(int number) {
    return __isatty(number);
}

static void set_nonblocking(struct descriptor *descriptor, bool on) {
    descriptor->flags = on ? descriptor->flags | O_NONBLOCK : descriptor->flags & ~O_NONBLOCK;
}

int fcntl(int number, int command, ...) {
    struct descriptor *descriptor = descriptor_at(number);
    if (!descriptor) return -1;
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
