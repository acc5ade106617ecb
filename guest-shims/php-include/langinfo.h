// glibc's other items. Those that wasi-libc names have the same numbers in both.
#pragma once
#include_next <langinfo.h>

#define DECIMAL_POINT RADIXCHAR
#define THOUSANDS_SEP THOUSEP
#define GROUPING 0x10002
#define ERA_YEAR 0x2002D
#define INT_CURR_SYMBOL 0x40000
#define CURRENCY_SYMBOL 0x40001
#define MON_DECIMAL_POINT 0x40002
#define MON_THOUSANDS_SEP 0x40003
#define MON_GROUPING 0x40004
#define POSITIVE_SIGN 0x40005
#define NEGATIVE_SIGN 0x40006
#define INT_FRAC_DIGITS 0x40007
#define FRAC_DIGITS 0x40008
#define P_CS_PRECEDES 0x40009
#define P_SEP_BY_SPACE 0x4000A
#define N_CS_PRECEDES 0x4000B
#define N_SEP_BY_SPACE 0x4000C
#define P_SIGN_POSN 0x4000D
#define N_SIGN_POSN 0x4000E
