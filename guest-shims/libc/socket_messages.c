// `sendmsg` and `recvmsg`, without control messages: neither descriptors nor credentials can be passed.
#include "base/errors.h"
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/uio.h>

// Allocates one buffer that is as large as all of the message's together. Returns NULL if there is no memory.
static char *allocate(const struct msghdr *message, size_t *length) {
    *length = 0;
    for (int i = 0; i < message->msg_iovlen; i++) {
        if (__builtin_add_overflow(*length, message->msg_iov[i].iov_len, length)) return NULL;
    }
    return malloc(*length ? *length : 1);
}

ssize_t sendmsg(int number, const struct msghdr *message, int flags) {
    if (message->msg_controllen > 0) return fail(ENOTSUP);
    size_t length;
    char *whole = allocate(message, &length), *end = whole;
    if (!whole) return fail(ENOMEM);
    for (int i = 0; i < message->msg_iovlen; i++) {
        end = mempcpy(end, message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
    }
    ssize_t sent = sendto(number, whole, length, flags, message->msg_name, message->msg_namelen);
    free(whole);
    return sent;
}

ssize_t recvmsg(int number, struct msghdr *message, int flags) {
    size_t capacity;
    char *whole = allocate(message, &capacity);
    if (!whole) return fail(ENOMEM);
    ssize_t received = recvfrom(number, whole, capacity, flags, message->msg_name, &message->msg_namelen);
    const struct iovec *part = message->msg_iov;
    for (ssize_t copied = 0; copied < received; part++) {
        size_t left = received - copied, length = part->iov_len < left ? part->iov_len : left;
        memcpy(part->iov_base, whole + copied, length);
        copied += length;
    }
    message->msg_controllen = message->msg_flags = 0;
    free(whole);
    return received;
}
