#pragma once
#include_next <unistd.h>

pid_t getpgrp(void);
int setpgid(pid_t process, pid_t group);
char *ttyname(int descriptor);
