#pragma once
#include_next <unistd.h>

int dup(int descriptor);
int dup2(int descriptor, int replaced);
int pipe(int descriptors[2]);
int chown(const char *path, uid_t user, gid_t group);
int lchown(const char *path, uid_t user, gid_t group);
int getdtablesize(void);

pid_t getpid(void);
pid_t getppid(void);
uid_t getuid(void);
uid_t geteuid(void);
gid_t getgid(void);
gid_t getegid(void);
int getgroups(int capacity, gid_t groups[]);
int setuid(uid_t user);
int setgid(gid_t group);

pid_t fork(void);
int execl(const char *path, const char *argument, ...);
int execle(const char *path, const char *argument, ...);
int execvp(const char *file, char *const arguments[]);
