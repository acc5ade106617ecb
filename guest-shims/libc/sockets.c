// The socket API. What is bound is on the tenant's private loopback.
#include "libc/descriptors.h"
#include "libc/paths.h"
#include "libc/poll.h"
#include "libc/replies.h"
#include "task/signals.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

// The result points into `address` or `path`.
static bool to_host(const struct sockaddr *address, socklen_t size, char path[static PATH_MAX],
                    host_sockets_address_t *result) {
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    const struct sockaddr_un *local = (const void *)address;
    result->tag = HOST_SOCKETS_ADDRESS_INTERNET;
    switch (address->sa_family) {
    case AF_INET:
        result->val.internet = (host_sockets_endpoint_t){{(uint8_t *)&v4->sin_addr, 4}, ntohs(v4->sin_port)};
        return true;
    case AF_INET6:
        result->val.internet = (host_sockets_endpoint_t){{(uint8_t *)&v6->sin6_addr, 16}, ntohs(v6->sin6_port)};
        return true;
    case AF_UNIX:
        result->tag = HOST_SOCKETS_ADDRESS_UNIX;
        if (size <= sizeof(sa_family_t) || size > sizeof *local) return fail_with(HOST_TYPES_ERROR_INVALID);
        // An abstract name starts with a zero byte, and is not a C string.
        if (!*local->sun_path) {
            result->val.unix = (host_types_bytes_t){(uint8_t *)local->sun_path, size - sizeof(sa_family_t)};
            return true;
        }
        if (!memchr(local->sun_path, '\0', sizeof local->sun_path)) return fail_with(HOST_TYPES_ERROR_INVALID);
        return make_absolute(local->sun_path, path, &result->val.unix);
    }
    return fail_with(HOST_TYPES_ERROR_FAMILY_NOT_SUPPORTED);
}

// Converts one of the host's addresses to a `sockaddr`, and frees it.
static void from_host(host_sockets_address_t *given, struct sockaddr *address, socklen_t *size) {
    union {
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    } result;
    memset(&result, 0, sizeof result);
    socklen_t length;
    host_sockets_endpoint_t *endpoint = &given->val.internet;
    if (given->tag == HOST_SOCKETS_ADDRESS_UNIX) {
        result.local.sun_family = AF_UNIX;
        length =
            sizeof(sa_family_t) + take_bytes(&given->val.unix, result.local.sun_path, sizeof result.local.sun_path);
    } else if (endpoint->ip.len == 4) {
        result.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
        take_bytes(&endpoint->ip, &result.v4.sin_addr, 4);
        length = sizeof result.v4;
    } else {
        result.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(endpoint->port)};
        take_bytes(&endpoint->ip, &result.v6.sin6_addr, 16);
        length = sizeof result.v6;
    }
    if (!address) return;
    memcpy(address, &result, length < *size ? length : *size);
    *size = length;
}

static bool describe(int type, host_sockets_kind_t *kind, struct descriptor *descriptor) {
    int plain_type = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    *kind = plain_type == SOCK_STREAM  ? HOST_SOCKETS_KIND_BYTE_STREAM
            : plain_type == SOCK_DGRAM ? HOST_SOCKETS_KIND_DATAGRAM
                                       : HOST_SOCKETS_KIND_PACKET_STREAM;
    *descriptor =
        (struct descriptor){.flags = O_RDWR | (type & SOCK_NONBLOCK ? O_NONBLOCK : 0), .socket_type = plain_type};
    descriptor->replies = replies_initial_state(plain_type == SOCK_DGRAM);
    if (plain_type == SOCK_STREAM || plain_type == SOCK_DGRAM || plain_type == SOCK_SEQPACKET) return true;
    return fail_with(plain_type == SOCK_RAW ? HOST_TYPES_ERROR_NOT_PERMITTED : HOST_TYPES_ERROR_NOT_SUPPORTED);
}

int socket(int family, int type, int) {
    if (family != AF_INET && family != AF_INET6 && family != AF_UNIX) return fail(EAFNOSUPPORT);
    host_sockets_family_t host_family = family == AF_INET    ? HOST_SOCKETS_FAMILY_IPV4
                                        : family == AF_INET6 ? HOST_SOCKETS_FAMILY_IPV6
                                                             : HOST_SOCKETS_FAMILY_UNIX;
    host_sockets_kind_t kind;
    struct descriptor descriptor;
    uint32_t number;
    if (!describe(type, &kind, &descriptor) || !HOST(host_sockets_open(host_family, kind, &number, &error))) return -1;
    descriptor.plain_tcp = family != AF_UNIX && descriptor.socket_type == SOCK_STREAM;
    return descriptor_add(number, descriptor);
}

// libpq is compiled to call this in place of `socket`, so that its waits always count as WAIT_NET.
int socket_for_library(int family, int type, int protocol) {
    int number = socket(family, type, protocol);
    if (number >= 0) descriptor_at(number)->plain_tcp = false;
    return number;
}

int socketpair(int family, int type, int, int numbers[2]) {
    if (family != AF_UNIX) return fail(ENOTSUP);
    host_sockets_kind_t kind;
    struct descriptor descriptor;
    host_sockets_tuple2_descriptor_descriptor_t pair;
    if (!describe(type, &kind, &descriptor) || !HOST(host_sockets_open_pair(kind, &pair, &error))) return -1;
    numbers[0] = descriptor_add(pair.f0, descriptor);
    numbers[1] = descriptor_add(pair.f1, descriptor);
    return 0;
}

// The linker sends calls of `SSL_set_fd` here, which is how a socket is known to carry TLS.
int __real_SSL_set_fd(SSL *connection, int number);

int __wrap_SSL_set_fd(SSL *connection, int number) {
    struct descriptor *descriptor = descriptor_at(number);
    if (descriptor) descriptor->plain_tcp = false;
    return __real_SSL_set_fd(connection, number);
}

int connect(int number, const struct sockaddr *address, socklen_t size) {
    char path[PATH_MAX];
    host_sockets_address_t to;
    if (!to_host(address, size, path, &to)) return -1;
    if (HOST(host_sockets_connect(number, &to, &error))) return 0;
    if (errno != EINPROGRESS || descriptor_at(number)->flags & O_NONBLOCK) return -1;
    while (poll(&(struct pollfd){.fd = number, .events = POLLOUT}, 1, -1) < 0) {
        if (!signals_restart()) return -1;
    }
    return HOST(host_sockets_take_error(number, &error)) ? 0 : -1;
}

static ssize_t end_of_file(const struct sockaddr *address, socklen_t *size) {
    if (address) *size = 0;
    return 0;
}

ssize_t recvfrom(int number, void *buffer, size_t capacity, int flags, struct sockaddr *address, socklen_t *size) {
    if (flags & ~(MSG_PEEK | MSG_DONTWAIT | MSG_NOSIGNAL)) return fail(ENOTSUP);
    if (!descriptor_is_free(number)) return -1;
    if (descriptor_at(number)->replies.is_disconnected) return end_of_file(address, size);
    host_sockets_tuple2_bytes_option_address_t received;
    while (!HOST(host_sockets_receive(number, capacity, flags & MSG_PEEK, &received, &error))) {
        if (!poll_before_retry(number, POLLIN, flags & MSG_DONTWAIT)) return -1;
    }
    if (received.f0.len > 0 && !(flags & MSG_PEEK) && !replies_accept_received(number)) {
        host_sockets_tuple2_bytes_option_address_free(&received);
        return end_of_file(address, size);
    }
    if (received.f1.is_some) {
        from_host(&received.f1.val, address, size);
    } else if (address) {
        *size = 0;
    }
    return take_bytes(&received.f0, buffer, capacity);
}

ssize_t recv(int number, void *buffer, size_t capacity, int flags) {
    size_t total = 0;
    ssize_t chunk;
    do {
        chunk = recvfrom(number, (char *)buffer + total, capacity - total, flags & ~MSG_WAITALL, NULL, NULL);
    } while (chunk > 0 && (total += chunk) < capacity && (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL);
    return total > 0 ? (ssize_t)total : chunk;
}

static ssize_t send_datagram(int number, const void *data, size_t length, int flags, host_sockets_address_t *to) {
    if (descriptor_at(number)->replies.is_disconnected) return fail(EPIPE);
    uint32_t sent;
    while (!HOST(host_sockets_send_to(number, BYTES(data, length), to, &sent, &error))) {
        if (!poll_before_retry(number, POLLOUT, flags & MSG_DONTWAIT)) return -1;
    }
    replies_note_sent(number);
    return sent;
}

// The host writes to any descriptor in the same way, so `write` uses this too.
ssize_t send(int number, const void *data, size_t length, int flags) {
    if (flags & MSG_OOB) return fail(ENOTSUP);
    if (!descriptor_is_free(number)) return -1;
    if (descriptor_at(number)->socket_type == SOCK_DGRAM) return send_datagram(number, data, length, flags, NULL);
    if (descriptor_at(number)->replies.is_disconnected) return fail(EPIPE);
    size_t total = 0;
    do {
        uint32_t written;
        if (HOST(host_descriptors_write(number, BYTES((char *)data + total, length - total), &written, &error))) {
            total += written;
            replies_note_sent(number);
        } else if (!poll_before_retry(number, POLLOUT, flags & MSG_DONTWAIT)) {
            return total > 0 ? (ssize_t)total : -1;
        }
    } while (total < length);
    return total;
}

ssize_t sendto(int number, const void *data, size_t length, int flags, const struct sockaddr *address, socklen_t size) {
    if (!descriptor_is_free(number)) return -1;
    if (!address || descriptor_at(number)->socket_type != SOCK_DGRAM) return send(number, data, length, flags);
    char path[PATH_MAX];
    host_sockets_address_t to;
    return to_host(address, size, path, &to) ? send_datagram(number, data, length, flags, &to) : -1;
}

int shutdown(int number, int how) {
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR) return fail(EINVAL);
    host_sockets_direction_t direction = how == SHUT_RD   ? HOST_SOCKETS_DIRECTION_READ
                                         : how == SHUT_WR ? HOST_SOCKETS_DIRECTION_WRITE
                                                          : HOST_SOCKETS_DIRECTION_BOTH;
    return HOST(host_sockets_shut_down(number, direction, &error)) ? 0 : -1;
}

static int get_address(typeof(host_sockets_peer_address) ask, int number, struct sockaddr *address, socklen_t *size) {
    host_sockets_address_t found;
    if (!HOST(ask(number, &found, &error))) return -1;
    from_host(&found, address, size);
    return 0;
}

int getsockname(int number, struct sockaddr *address, socklen_t *size) {
    return get_address(host_sockets_local_address, number, address, size);
}

int getpeername(int number, struct sockaddr *address, socklen_t *size) {
    return get_address(host_sockets_peer_address, number, address, size);
}

// An empty file stands for the socket's own: it needs the same permission, and keeps the path taken until it is
// removed.
int bind(int number, const struct sockaddr *address, socklen_t size) {
    char buffer[PATH_MAX];
    host_sockets_address_t to;
    if (!to_host(address, size, buffer, &to)) return -1;
    const char *path = address->sa_family == AF_UNIX ? ((const struct sockaddr_un *)address)->sun_path : "";
    if (*path) {
        int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0777);
        if (file < 0) return fail(errno == EEXIST ? EADDRINUSE : errno);
        close(file);
    }
    host_types_error_t error;
    if (host_sockets_bind(number, &to, &error)) return 0;
    if (*path) unlink(path);
    fail_with(error);
    return -1;
}

// The tenant's limit on connections bounds the backlog.
int listen(int number, int) {
    return HOST(host_sockets_listen(number, &error)) ? 0 : -1;
}

int accept4(int listener, struct sockaddr *address, socklen_t *size, int flags) {
    if (!descriptor_is_free(listener)) return -1;
    uint32_t number;
    while (!HOST(host_sockets_accept(listener, &number, &error))) {
        if (!poll_before_retry(listener, POLLIN, false)) return -1;
    }
    descriptor_add(number, (struct descriptor){.flags = O_RDWR | (flags & SOCK_NONBLOCK ? O_NONBLOCK : 0),
                                               .socket_type = descriptor_at(listener)->socket_type,
                                               .plain_tcp = descriptor_at(listener)->plain_tcp,
                                               .replies = replies_initial_state(false)});
    if (address) getpeername(number, address, size);
    return number;
}

int accept(int listener, struct sockaddr *address, socklen_t *size) {
    return accept4(listener, address, size, 0);
}
