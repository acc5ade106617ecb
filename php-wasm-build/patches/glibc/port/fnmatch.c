// `fnmatch`, with ranges such as `[a-z]` in the order of code points. The archive leaves out the tables for a locale's
// own order.
#include <locale/localeinfo.h>
#include <wctype/wchar-lookup.h>

#undef _NL_CURRENT_DATA
#define _NL_CURRENT_DATA(category) ((category) == LC_COLLATE ? &_nl_C_locobj : &_nl_global_locale)->__locales[category]

static wint_t __towlower(wint_t letter) {
    size_t map = _NL_CURRENT_WORD(LC_CTYPE, _NL_CTYPE_MAP_OFFSET) + __TOW_tolower;
    return wctrans_table_lookup(_NL_CURRENT_DATA(LC_CTYPE)->values[map].string, letter);
}

#include <posix/fnmatch.c>
