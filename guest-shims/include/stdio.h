#pragma once
#include_next <stdio.h>

FILE *popen(const char *command, const char *mode);
int pclose(FILE *stream);
