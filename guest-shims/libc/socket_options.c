// `getsockopt` and `setsockopt`. Timeouts are kept in the guest, which does the waiting, and the rest by the host.
#include "base/errors.h"
#include "libc/descriptors.h"
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sandbox_libc.h>
#include <sys/socket.h>

static const struct option {
    int level, name;
    host_sockets_setting_t setting;
} options[] = {
    {SOL_SOCKET, SO_REUSEADDR, HOST_SOCKETS_SETTING_REUSE_ADDRESS},
    {SOL_SOCKET, SO_REUSEPORT, HOST_SOCKETS_SETTING_REUSE_PORT},
    {SOL_SOCKET, SO_LINGER, HOST_SOCKETS_SETTING_LINGER},
    {SOL_SOCKET, SO_KEEPALIVE, HOST_SOCKETS_SETTING_KEEP_ALIVE},
    {SOL_SOCKET, SO_BROADCAST, HOST_SOCKETS_SETTING_BROADCAST},
    {SOL_SOCKET, SO_OOBINLINE, HOST_SOCKETS_SETTING_INLINE_URGENT},
    {SOL_SOCKET, SO_SNDBUF, HOST_SOCKETS_SETTING_SEND_BUFFER},
    {SOL_SOCKET, SO_RCVBUF, HOST_SOCKETS_SETTING_RECEIVE_BUFFER},
    {IPPROTO_TCP, TCP_NODELAY, HOST_SOCKETS_SETTING_NO_DELAY},
    {IPPROTO_TCP, TCP_CORK, HOST_SOCKETS_SETTING_CORK},
    {IPPROTO_TCP, TCP_QUICKACK, HOST_SOCKETS_SETTING_QUICK_ACK},
    {IPPROTO_TCP, TCP_KEEPIDLE, HOST_SOCKETS_SETTING_KEEP_IDLE},
    {IPPROTO_TCP, TCP_KEEPINTVL, HOST_SOCKETS_SETTING_KEEP_INTERVAL},
    {IPPROTO_TCP, TCP_KEEPCNT, HOST_SOCKETS_SETTING_KEEP_COUNT},
    {IPPROTO_TCP, TCP_USER_TIMEOUT, HOST_SOCKETS_SETTING_USER_TIMEOUT},
    {IPPROTO_IP, IP_TTL, HOST_SOCKETS_SETTING_TIME_TO_LIVE},
    {IPPROTO_IPV6, IPV6_UNICAST_HOPS, HOST_SOCKETS_SETTING_HOP_LIMIT},
    {IPPROTO_IPV6, IPV6_V6ONLY, HOST_SOCKETS_SETTING_ONLY_IPV6},
};

// Sets errno and returns false if the host has no such option, or if `size` is too small for its value.
static bool find(int level, int name, socklen_t size, host_sockets_setting_t *setting) {
    for (const struct option *option = options; option < options + sizeof options / sizeof *options; option++) {
        if (option->level != level || option->name != name) continue;
        *setting = option->setting;
        size_t needed = *setting == HOST_SOCKETS_SETTING_LINGER ? sizeof(struct linger) : sizeof(int);
        return size >= needed || fail_with(HOST_TYPES_ERROR_INVALID);
    }
    errno = ENOPROTOOPT;
    return false;
}

static bool is_timeout(int level, int name, socklen_t size) {
    return level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO) && size == sizeof(struct timeval);
}

int getsockopt(int number, int level, int name, void *value, socklen_t *size) {
    struct descriptor *descriptor = descriptor_at(number);
    if (!descriptor) return -1;
    if (!descriptor->socket_type) return fail(ENOTSOCK);
    if (is_timeout(level, name, *size)) {
        int milliseconds = descriptor->timeouts[name == SO_SNDTIMEO];
        *(struct timeval *)value = (struct timeval){milliseconds / 1000, milliseconds % 1000 * 1000};
        return 0;
    }
    if (*size < sizeof(int)) return fail(EINVAL);
    int32_t result;
    host_sockets_setting_t setting;
    if (level == SOL_SOCKET && name == SO_TYPE) {
        result = descriptor->socket_type;
    } else if (level == SOL_SOCKET && name == SO_ERROR) {
        result = HOST(host_sockets_take_error(number, &error)) ? 0 : errno;
    } else if (!find(level, name, *size, &setting) || !HOST(host_sockets_inspect(number, setting, &result, &error))) {
        return -1;
    } else if (setting == HOST_SOCKETS_SETTING_LINGER) {
        *(struct linger *)value = (struct linger){result >= 0, result >= 0 ? result : 0};
        *size = sizeof(struct linger);
        return 0;
    }
    *(int *)value = result;
    *size = sizeof(int);
    return 0;
}

int setsockopt(int number, int level, int name, const void *value, socklen_t size) {
    if (is_timeout(level, name, size) && descriptor_at(number)) {
        const struct timeval *time = value;
        uint64_t milliseconds = to_nanoseconds(time->tv_sec, time->tv_usec * 1000 + 999999) / 1000000;
        descriptor_at(number)->timeouts[name == SO_SNDTIMEO] = milliseconds < INT_MAX ? milliseconds : INT_MAX;
        return 0;
    }
    host_sockets_setting_t setting;
    if (!find(level, name, size, &setting)) return -1;
    const struct linger *linger = value;
    int given = setting != HOST_SOCKETS_SETTING_LINGER ? *(const int *)value : linger->l_onoff ? linger->l_linger : -1;
    return HOST(host_sockets_configure(number, setting, given, &error)) ? 0 : -1;
}
