// What the sockets extension names for multicast. A tenant sees no interface, so `ioctl` refuses each of these.
#pragma once
#include <sys/socket.h>

struct ifreq {
    char ifr_name[16];
    struct sockaddr ifr_addr;
    int ifr_ifindex;
};

struct ifconf {
    int ifc_len;
    char *ifc_buf;
};

#define SIOCGIFNAME 0x8910
#define SIOCGIFCONF 0x8912
#define SIOCGIFADDR 0x8915
#define SIOCGIFINDEX 0x8933
