// glibc's flags. Its `glob_t` has the same layout as wasi-libc's.
#pragma once
#include_next <glob.h>

#define GLOB_BRACE (1 << 10)
#define GLOB_ONLYDIR (1 << 13)
