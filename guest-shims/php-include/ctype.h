// wasi-libc's macros know only ASCII. The functions follow the locale.
#pragma once
#include_next <ctype.h>

#undef isalpha
#undef isgraph
#undef islower
#undef isprint
#undef isupper
