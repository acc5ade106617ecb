// The socket API, for clients only.
#include "libc/descriptors.h"
#include "libc/paths.h"
#include "libc/poll.h"
#include "libc/replies.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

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
        if (!memchr(local->sun_path, '\0', sizeof local->sun_path) || size < sizeof(sa_family_t)) break;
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
    *kind = plain_type == SOCK_STREAM ? HOST_SOCKETS_KIND_BYTE_STREAM : HOST_SOCKETS_KIND_DATAGRAM;
    *descriptor =
        (struct descriptor){.flags = O_RDWR | (type & SOCK_NONBLOCK ? O_NONBLOCK : 0), .socket_type = plain_type};
    descriptor->replies = replies_initial_state(plain_type == SOCK_DGRAM);
    return plain_type == SOCK_STREAM || plain_type == SOCK_DGRAM || fail_with(HOST_TYPES_ERROR_NOT_SUPPORTED);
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
    if (poll(&(struct pollfd){.fd = number, .events = POLLOUT}, 1, -1) < 0) return -1;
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

ssize_t recvmsg(int, struct msghdr *, int) {
    return fail(ENOTSUP);
}

ssize_t sendmsg(int, const struct msghdr *, int) {
    return fail(ENOTSUP);
}

// The host writes to any descriptor in the same way, so `write` uses this too.
ssize_t send(int number, const void *data, size_t length, int flags) {
    if (flags & MSG_OOB) return fail(ENOTSUP);
    if (!descriptor_is_free(number)) return -1;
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
    if (!address) return send(number, data, length, flags);
    char path[PATH_MAX];
    host_sockets_address_t to;
    if (!descriptor_is_free(number) || !to_host(address, size, path, &to)) return -1;
    if (descriptor_at(number)->replies.is_disconnected) return fail(EPIPE);
    uint32_t sent;
    while (!HOST(host_sockets_send_to(number, BYTES(data, length), &to, &sent, &error))) {
        if (!poll_before_retry(number, POLLOUT, flags & MSG_DONTWAIT)) return -1;
    }
    replies_note_sent(number);
    return sent;
}

int shutdown(int number, int how) {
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

static bool is_timeout(int option, socklen_t size) {
    return (option == SO_RCVTIMEO || option == SO_SNDTIMEO) && size == sizeof(struct timeval);
}

int getsockopt(int number, int level, int option, void *value, socklen_t *size) {
    struct descriptor *descriptor = descriptor_at(number);
    if (!descriptor) return -1;
    if (!descriptor->socket_type) return fail(ENOTSOCK);
    if (level == SOL_SOCKET && is_timeout(option, *size)) {
        int milliseconds = descriptor->timeouts[option == SO_SNDTIMEO];
        *(struct timeval *)value = (struct timeval){milliseconds / 1000, milliseconds % 1000 * 1000};
        return 0;
    }
    if (level != SOL_SOCKET || (option != SO_ERROR && option != SO_TYPE) || *size < sizeof(int))
        return fail(ENOPROTOOPT);
    *(int *)value = option == SO_TYPE                               ? descriptor->socket_type
                    : HOST(host_sockets_take_error(number, &error)) ? 0
                                                                    : errno;
    *size = sizeof(int);
    return 0;
}

int setsockopt(int number, int level, int option, const void *value, socklen_t size) {
    if (level == SOL_SOCKET && is_timeout(option, size) && descriptor_at(number)) {
        const struct timeval *time = value;
        uint64_t milliseconds = to_nanoseconds(time->tv_sec, time->tv_usec * 1000 + 999999) / 1000000;
        descriptor_at(number)->timeouts[option == SO_SNDTIMEO] = milliseconds < INT_MAX ? milliseconds : INT_MAX;
        return 0;
    }
    bool is_no_delay = level == IPPROTO_TCP && option == TCP_NODELAY;
    if ((!is_no_delay && (level != SOL_SOCKET || option != SO_KEEPALIVE)) || size < sizeof(int))
        return fail(ENOPROTOOPT);
    host_sockets_setting_t setting = is_no_delay ? HOST_SOCKETS_SETTING_NO_DELAY : HOST_SOCKETS_SETTING_KEEP_ALIVE;
    return HOST(host_sockets_configure(number, setting, *(const int *)value, &error)) ? 0 : -1;
}

// A tenant neither chooses its own address nor takes connections.
int bind(int, const struct sockaddr *, socklen_t) {
    return fail(EACCES);
}

int listen(int, int) {
    return fail(EACCES);
}

int accept(int, struct sockaddr *, socklen_t *) {
    return fail(EINVAL);
}

int accept4(int, struct sockaddr *, socklen_t *, int) {
    return fail(EINVAL);
}
