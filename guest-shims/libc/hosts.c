// Resolving host names to addresses, and addresses to names.
#include "base/errors.h"
#include "task/task.h"
#include <arpa/inet.h>
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>

struct result {
    struct addrinfo info;
    union {
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
};

// Appends an address of 4 or 16 bytes, if it is of the family asked for.
static void append(struct addrinfo ***last, const struct addrinfo *hints, const void *ip, size_t length, int port) {
    int family = length == 4 ? AF_INET : AF_INET6;
    if (hints->ai_family != AF_UNSPEC && hints->ai_family != family) return;
    struct result *result = aligned_alloc(alignof(struct result), sizeof *result);
    if (!result) return;
    result->info = (struct addrinfo){
        .ai_family = family,
        .ai_socktype = hints->ai_socktype ? hints->ai_socktype : SOCK_STREAM,
        .ai_protocol = hints->ai_protocol,
        .ai_addr = (struct sockaddr *)&result->v4,
        .ai_addrlen = family == AF_INET ? sizeof result->v4 : sizeof result->v6,
    };
    if (family == AF_INET) {
        result->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&result->v4.sin_addr, ip, length);
    } else {
        result->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        memcpy(&result->v6.sin6_addr, ip, length);
    }
    **last = &result->info;
    *last = &result->info.ai_next;
}

// Returns -1 if the service is unknown.
static int port_of(const char *service) {
    if (!service) return 0;
    char *end;
    unsigned long port = strtoul(service, &end, 10);
    if (end != service && !*end) return port <= UINT16_MAX ? (int)port : -1;
    struct servent *known = getservbyname(service, NULL);
    return known ? ntohs(known->s_port) : -1;
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **results) {
    static const struct addrinfo no_hints;
    if (!hints) hints = &no_hints;
    int port = port_of(service);
    if (port < 0) return EAI_SERVICE;
    if (!name) return EAI_NONAME;

    struct addrinfo *first = NULL, **last = &first;
    uint8_t ip[16];
    if (inet_pton(AF_INET, name, ip) == 1) {
        append(&last, hints, ip, 4, port);
    } else if (inet_pton(AF_INET6, name, ip) == 1) {
        append(&last, hints, ip, 16, port);
    } else if (!(hints->ai_flags & AI_NUMERICHOST)) {
        host_sockets_list_bytes_t found;
        if (!WAIT(WAIT_NET, host_sockets_look_up(TEXT(name), share, &found, &error))) {
            return errno == ENOENT ? EAI_NONAME : errno == EACCES ? EAI_FAIL : EAI_AGAIN;
        }
        for (size_t i = 0; i < found.len; i++) append(&last, hints, found.ptr[i].ptr, found.ptr[i].len, port);
        host_sockets_list_bytes_free(&found);
    }
    *results = first;
    return first ? 0 : EAI_NONAME;
}

void freeaddrinfo(struct addrinfo *results) {
    for (struct addrinfo *next; results; results = next) {
        next = results->ai_next;
        free(results);
    }
}

const char *gai_strerror(int error) {
    switch (error) {
    case EAI_NONAME:
        return "Name or service not known";
    case EAI_AGAIN:
        return "Temporary failure in name resolution";
    case EAI_FAIL:
        return "Not allowed by the server's allow_outbound";
    case EAI_SERVICE:
        return "Servname not supported for ai_socktype";
    default:
        return "Unknown error";
    }
}

// The static result is filled in only after the wait, so it stays valid until the caller next waits.
struct hostent *gethostbyname(const char *name) {
    enum { MAX_ADDRESSES = 32 };
    static struct in_addr addresses[MAX_ADDRESSES];
    static char *pointers[MAX_ADDRESSES + 1], *no_aliases[1], own_name[NI_MAXHOST + 1];
    static struct hostent host = {own_name, no_aliases, AF_INET, sizeof *addresses, pointers};

    struct addrinfo *results;
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_family = AF_INET}, &results) != 0) {
        h_errno = HOST_NOT_FOUND;
        return NULL;
    }
    int count = 0;
    for (struct addrinfo *result = results; result && count < MAX_ADDRESSES; result = result->ai_next, count++) {
        addresses[count] = ((struct sockaddr_in *)result->ai_addr)->sin_addr;
        pointers[count] = (char *)&addresses[count];
    }
    pointers[count] = NULL;
    freeaddrinfo(results);
    strlcpy(own_name, name, sizeof own_name);
    return &host;
}

static bool find_name(const uint8_t *ip, bool is_v4, char *name, socklen_t capacity) {
    char reversed[80], *end = reversed;
    for (int i = is_v4 ? 3 : 15; i >= 0; i--) {
        end += is_v4 ? sprintf(end, "%d.", ip[i]) : sprintf(end, "%x.%x.", ip[i] & 15, ip[i] >> 4);
    }
    strcpy(end, is_v4 ? "in-addr.arpa." : "ip6.arpa.");
    unsigned char message[NS_PACKETSZ], *record = message + NS_HFIXEDSZ;
    unsigned char *limit = message + res_search(reversed, ns_c_in, ns_t_ptr, message, sizeof message);
    record += dn_skipname(record, limit) + NS_QFIXEDSZ;
    for (int size; (size = dn_skipname(record, limit)) > 0 && (record += size + NS_RRFIXEDSZ) < limit;) {
        if (record[1 - NS_RRFIXEDSZ] == ns_t_ptr) return dn_expand(message, limit, record, name, capacity) > 0;
        record += record[-2] << 8 | record[-1];
    }
    return false;
}

// Makes a reverse lookup only for NI_NAMEREQD. Otherwise the name is the numeric address.
int getnameinfo(const struct sockaddr *address, socklen_t, char *name, socklen_t name_size, char *service,
                socklen_t service_size, int flags) {
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    bool is_v4 = address->sa_family == AF_INET;
    if (!is_v4 && address->sa_family != AF_INET6) return EAI_FAMILY;
    const void *ip = is_v4 ? (const void *)&v4->sin_addr : &v6->sin6_addr;
    if (name && flags & NI_NAMEREQD && !find_name(ip, is_v4, name, name_size)) return EAI_NONAME;
    if (name && !(flags & NI_NAMEREQD) && !inet_ntop(address->sa_family, ip, name, name_size)) return EAI_OVERFLOW;
    int port = ntohs(is_v4 ? v4->sin_port : v6->sin6_port);
    return service && (socklen_t)snprintf(service, service_size, "%d", port) >= service_size ? EAI_OVERFLOW : 0;
}

char *inet_ntoa(struct in_addr address) {
    static char text[INET_ADDRSTRLEN];
    return (char *)inet_ntop(AF_INET, &address, text, sizeof text);
}
