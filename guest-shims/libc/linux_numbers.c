// Linux's numbers for sockets, and the constants that give scripts those and Linux's errors.
#include "libc/linux_errors.h"
#include <linux_numbers.h>
#include <php.h>
#include <sandbox_libc.h>
#include <sys/socket.h>

static const struct number {
    enum linux_kind kind;
    // The constants of the extensions `sockets` and `standard`, if they have one.
    const char *in_sockets, *in_standard;
    int on_linux, on_wasi;
} numbers[] = {
    {LINUX_FAMILY, "AF_UNIX", "STREAM_PF_UNIX", 1, AF_UNIX},
    {LINUX_FAMILY, "AF_INET", "STREAM_PF_INET", 2, AF_INET},
    {LINUX_FAMILY, "AF_INET6", "STREAM_PF_INET6", 10, AF_INET6},
    {LINUX_SOCKET_TYPE, "SOCK_STREAM", "STREAM_SOCK_STREAM", 1, SOCK_STREAM},
    {LINUX_SOCKET_TYPE, "SOCK_DGRAM", "STREAM_SOCK_DGRAM", 2, SOCK_DGRAM},
    {LINUX_SOCKET_TYPE, "SOCK_RAW", "STREAM_SOCK_RAW", 3, SOCK_RAW},
    {LINUX_SOCKET_TYPE, "SOCK_RDM", "STREAM_SOCK_RDM", 4, 4},
    {LINUX_SOCKET_TYPE, "SOCK_SEQPACKET", "STREAM_SOCK_SEQPACKET", 5, SOCK_SEQPACKET},
    {LINUX_SOCKET_FLAGS, "SOCK_NONBLOCK", NULL, 0x800, SOCK_NONBLOCK},
    {LINUX_SOCKET_FLAGS, "SOCK_CLOEXEC", NULL, 0x80000, SOCK_CLOEXEC},
    {LINUX_LEVEL, "SOL_SOCKET", NULL, 1, SOL_SOCKET},
    {LINUX_DIRECTION, NULL, NULL, 0, SHUT_RD},
    {LINUX_DIRECTION, NULL, NULL, 1, SHUT_WR},
    {LINUX_DIRECTION, NULL, NULL, 2, SHUT_RDWR},
    {LINUX_MESSAGE_FLAGS, "MSG_OOB", NULL, 0x1, MSG_OOB},
    {LINUX_MESSAGE_FLAGS, "MSG_PEEK", NULL, 0x2, MSG_PEEK},
    {LINUX_MESSAGE_FLAGS, "MSG_WAITALL", NULL, 0x100, MSG_WAITALL},
    {LINUX_SAME, "MSG_TRUNC", NULL, 0x20, 0},
    {LINUX_SAME, "MSG_EOR", NULL, 0x80, 0},
    {LINUX_SAME, "MSG_EOF", NULL, 0x200, 0},
    {LINUX_SAME, "MSG_CONFIRM", NULL, 0x800, 0},
    {LINUX_SAME, "MSG_MORE", NULL, 0x8000, 0},
    {LINUX_SAME, "SO_REUSEPORT", NULL, SO_REUSEPORT, 0},
    {LINUX_SAME, "SOMAXCONN", NULL, 4096, 0},
};

#define FOR_EACH_NUMBER(number) \
    for (const struct number *number = numbers; number < numbers + sizeof numbers / sizeof *numbers; number++)

static int translate(enum linux_kind kind, int value, bool is_from_linux) {
    // The flags that are not listed have the same values on both systems.
    bool is_flags = kind == LINUX_SOCKET_FLAGS || kind == LINUX_MESSAGE_FLAGS, is_taken = false;
    int rest = value, flags = 0;
    FOR_EACH_NUMBER(number) {
        if (number->kind != kind) continue;
        int from = is_from_linux ? number->on_linux : number->on_wasi;
        int to = is_from_linux ? number->on_wasi : number->on_linux;
        if (!is_flags && value == from) return to;
        if (is_flags && value & from) flags |= to;
        rest &= ~(from | to);
        is_taken |= value == to;
    }
    // A value that is not listed must not pass for one that is.
    return is_flags ? rest | flags : is_taken ? -1 : value;
}

int from_linux(enum linux_kind kind, int value) {
    if (kind != LINUX_SOCKET_TYPE) return translate(kind, value, true);
    return translate(kind, value & LINUX_SOCKET_TYPE_MASK, true) |
           translate(LINUX_SOCKET_FLAGS, value & ~LINUX_SOCKET_TYPE_MASK, true);
}

int to_linux(enum linux_kind kind, int value) {
    return translate(kind, value, false);
}

static void define(const char *prefix, const char *name, int value, int module_number) {
    char whole[32];
    size_t length = snprintf(whole, sizeof whole, "%s%s", prefix, name);
    zval *defined = zend_get_constant_str(whole, length);
    if (defined) {
        ZVAL_LONG(defined, value);
    } else {
        zend_register_long_constant(whole, length, value, CONST_PERSISTENT, module_number);
    }
}

static void define_errors(const char *prefix, int extension, int module_number) {
    for (int number = 0; number < LINUX_ERROR_COUNT; number++) {
        if (linux_errors[number].extensions & extension)
            define(prefix, linux_errors[number].name, number, module_number);
    }
}

void linux_define_stream_constants(int module_number) {
    FOR_EACH_NUMBER(number) {
        if (number->in_standard) define("", number->in_standard, number->on_linux, module_number);
    }
}

void linux_define_socket_constants(int module_number) {
    FOR_EACH_NUMBER(number) {
        if (number->in_sockets) define("", number->in_sockets, number->on_linux, module_number);
    }
    define_errors("SOCKET_", IN_SOCKETS, module_number);
    define("SOCKET_", "EWOULDBLOCK", linux_errno(EWOULDBLOCK), module_number);
}

void linux_define_pcntl_constants(int module_number) {
    define_errors("PCNTL_", IN_PCNTL, module_number);
}
