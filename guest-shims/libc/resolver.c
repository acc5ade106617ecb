// DNS queries and the parsing of their replies, for `dns_get_record()` and related functions.
#include "base/errors.h"
#include "task/task.h"
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>

int h_errno;

int res_search(const char *name, int, int type, unsigned char *answer, int capacity) {
    host_types_bytes_t message;
    if (WAIT(WAIT_NET, host_sockets_query(TEXT(name), type, share, &message, &error))) {
        return take_bytes(&message, answer, capacity);
    }
    h_errno = errno == ENOENT ? HOST_NOT_FOUND : errno == EACCES ? NO_RECOVERY : TRY_AGAIN;
    return -1;
}

unsigned ns_get16(const unsigned char *bytes) {
    return bytes[0] << 8 | bytes[1];
}

unsigned long ns_get32(const unsigned char *bytes) {
    return ns_get16(bytes) << 16 | ns_get16(bytes + 2);
}

static bool is_pointer(unsigned char length) {
    return length >= 0xc0;
}

int dn_skipname(const unsigned char *name, const unsigned char *end) {
    for (const unsigned char *label = name; label < end; label += *label + 1) {
        if (is_pointer(*label)) return label + 1 < end ? label + 2 - name : -1;
        if (*label == 0) return label + 1 - name;
    }
    return -1;
}

int dn_expand(const unsigned char *message, const unsigned char *end, const unsigned char *name, char *text,
              int capacity) {
    int length = 0, size = dn_skipname(name, end);
    // The limit on steps stops a loop of compression pointers. A valid message needs no more steps than it has bytes.
    for (int steps = end - message; size > 0 && steps > 0 && name < end && length < capacity; steps--) {
        if (*name == 0) {
            text[length] = '\0';
            return size;
        } else if (is_pointer(*name) && name + 1 < end) {
            name = message + ((*name & 0x3f) << 8 | name[1]);
        } else if (*name < end - name) {
            length += snprintf(text + length, capacity - length, "%s%.*s", length ? "." : "", *name, name + 1);
            name += *name + 1;
        }
    }
    return -1;
}

const char *hstrerror(int error) {
    return error == HOST_NOT_FOUND ? "Unknown host" : "Host name lookup failure";
}
