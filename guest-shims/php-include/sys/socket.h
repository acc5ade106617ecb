// What the sockets extension names. The calls refuse the options and the control messages that a client has no use for.
#pragma once
#include_next <sys/socket.h>

#define SOCK_RAW 13
#define SOCK_SEQPACKET 15
#define SOL_UDP 17

#define MSG_DONTROUTE 0x0004
#define MSG_CTRUNC 0x0008

#define SO_DEBUG 1
#define SO_DONTROUTE 5
#define SO_OOBINLINE 10
#define SO_LINGER 13
#define SO_RCVLOWAT 18
#define SO_SNDLOWAT 19
#define SO_RCVTIMEO 20
#define SO_SNDTIMEO 21

struct cmsghdr {
    socklen_t cmsg_len;
    int cmsg_level, cmsg_type;
};

#define CMSG_DATA(header) ((unsigned char *)((struct cmsghdr *)(header) + 1))
#define CMSG_LEN(length) (sizeof(struct cmsghdr) + (length))
#define CMSG_SPACE(length) CMSG_LEN(((length) + 3) & ~3u)
// None is ever received.
#define CMSG_FIRSTHDR(message) ((struct cmsghdr *)0)
#define CMSG_NXTHDR(message, header) ((struct cmsghdr *)0)

ssize_t sendmsg(int socket, const struct msghdr *message, int flags);
ssize_t recvmsg(int socket, struct msghdr *message, int flags);
