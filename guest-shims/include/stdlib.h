#pragma once
#include_next <stdlib.h>

int mkstemp(char *pattern);
