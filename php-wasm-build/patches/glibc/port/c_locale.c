// The C locale, whose tables glibc declares in a header that the port does not use.
extern const char _nl_C_LC_CTYPE_class[], _nl_C_LC_CTYPE_tolower[], _nl_C_LC_CTYPE_toupper[];

#include <locale/xlocale.c>
