#pragma once
#include_next <stdio.h>

#define P_tmpdir "/tmp"

FILE *popen(const char *command, const char *mode);
int pclose(FILE *stream);
