#pragma once
#include_next <sys/socket.h>

#define PF_UNIX AF_UNIX
#define SOMAXCONN 128

#define MSG_OOB 0x0010
#define MSG_DONTWAIT 0x0040
#define MSG_NOSIGNAL 0x4000

#define SOL_IP 0
#define SOL_TCP 6

#define SO_REUSEADDR 2
#define SO_ERROR 4
#define SO_BROADCAST 6
#define SO_SNDBUF 7
#define SO_RCVBUF 8
#define SO_KEEPALIVE 9

int socket(int family, int type, int protocol);
int socketpair(int family, int type, int protocol, int descriptors[2]);
int connect(int socket, const struct sockaddr *address, socklen_t size);
int bind(int socket, const struct sockaddr *address, socklen_t size);
int listen(int socket, int backlog);
int getsockname(int socket, struct sockaddr *address, socklen_t *size);
int getpeername(int socket, struct sockaddr *address, socklen_t *size);
int setsockopt(int socket, int level, int option, const void *value, socklen_t size);
ssize_t sendto(int socket, const void *bytes, size_t length, int flags, const struct sockaddr *address, socklen_t size);
ssize_t recvfrom(int socket, void *buffer, size_t capacity, int flags, struct sockaddr *address, socklen_t *size);
