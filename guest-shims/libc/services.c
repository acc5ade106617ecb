// The well-known entries of /etc/services and /etc/protocols.
#include <netdb.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct entry {
    char *name;
    int number;
};

// Each is registered for both TCP and UDP. The usual name of a port comes first.
static const struct entry services[] = {
    {"ftp", 21},     {"ssh", 22},    {"telnet", 23}, {"smtp", 25},    {"whois", 43},  {"nicname", 43},
    {"domain", 53},  {"gopher", 70}, {"finger", 79}, {"http", 80},    {"www", 80},    {"pop3", 110},
    {"ntp", 123},    {"imap", 143},  {"ldap", 389},  {"https", 443},  {"smtps", 465}, {"submission", 587},
    {"ldaps", 636},  {"imaps", 993}, {"pop3s", 995}, {"mysql", 3306}, {"amqp", 5672}, {"postgresql", 5432},
    {"redis", 6379}, {NULL, 0},
};

static const struct entry protocols[] = {
    {"ip", 0}, {"icmp", 1}, {"igmp", 2}, {"tcp", 6}, {"udp", 17}, {"ipv6", 41}, {"ipv6-icmp", 58}, {NULL, 0},
};

static char *no_aliases[1];

// Finds an entry by name or, if `name` is NULL, by number.
static const struct entry *find(const struct entry *entry, const char *name, int number) {
    while (entry->name && (name ? strcmp(entry->name, name) != 0 : entry->number != number)) entry++;
    return entry->name ? entry : NULL;
}

static struct servent *service(const struct entry *entry, const char *protocol) {
    static struct servent result;
    bool is_udp = protocol && strcmp(protocol, "udp") == 0;
    if (!entry || (protocol && !is_udp && strcmp(protocol, "tcp") != 0)) return NULL;
    result = (struct servent){entry->name, no_aliases, htons(entry->number), is_udp ? "udp" : "tcp"};
    return &result;
}

static struct protoent *protocol(const struct entry *entry) {
    static struct protoent result;
    if (!entry) return NULL;
    result = (struct protoent){entry->name, no_aliases, entry->number};
    return &result;
}

struct servent *getservbyname(const char *name, const char *over) {
    return service(find(services, name, 0), over);
}

struct servent *getservbyport(int port, const char *over) {
    return service(find(services, NULL, ntohs(port)), over);
}

struct protoent *getprotobyname(const char *name) {
    return protocol(find(protocols, name, 0));
}

struct protoent *getprotobynumber(int number) {
    return protocol(find(protocols, NULL, number));
}
