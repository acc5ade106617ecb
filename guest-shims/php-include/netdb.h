#pragma once
#include_next <netdb.h>

#define TRY_AGAIN 2
#define NO_RECOVERY 3
#define NO_DATA 4

const char *hstrerror(int error);
