// Gives `setlocale` the built-in locales, where glibc would read files, and applies the current one.
#include "archive.h"
#include "glibc.h"
#include "names.h"
#include <iconv/gconv_charset.h>

static const char *name_from_environment(int category) {
    const char *variables[] = {"LC_ALL", _nl_category_names_get(category), "LANG"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *name = getenv(variables[i]);
        if (name && *name) return name;
    }
    return _nl_C_name;
}

static bool has_codeset(const char *name, const char *codeset) {
    const struct __locale_data *data = archive_load(name, LC_CTYPE);
    if (!data) return false;
    char actual[NAME_MAX + sizeof "//"], wanted[NAME_MAX + sizeof "//"];
    strip(actual, data->values[_NL_ITEM_INDEX(CODESET)].string);
    strip(wanted, codeset);
    return __gconv_compare_alias(actual, wanted) == 0;
}

struct __locale_data *_nl_find_locale(const char *, size_t, int category, const char **name) {
    if (**name == '\0') *name = name_from_environment(category);
    if (strcmp(*name, _nl_C_name) == 0 || strcmp(*name, _nl_POSIX_name) == 0) {
        *name = _nl_C_name;
        return _nl_C_locobj.__locales[category];
    }
    if (strlen(*name) > MAX_LOCALE_NAME || strpbrk(*name, "/;")) return NULL;
    struct fallbacks fallbacks;
    list_fallbacks(*name, &fallbacks);
    for (int i = 0; i < fallbacks.count; i++) {
        struct __locale_data *data = archive_load(fallbacks.names[i], category);
        if (data) return !*fallbacks.codeset || has_codeset(fallbacks.names[i], fallbacks.codeset) ? data : NULL;
    }
    return NULL;
}

#define CURRENT_CTYPE(item) (const void *)_NL_CURRENT(LC_CTYPE, item)

// The tables also cover the negative values of `char`.
void _nl_postload_ctype(void) {
    _nl_global_locale.__ctype_b = (const unsigned short *)CURRENT_CTYPE(_NL_CTYPE_CLASS) - SCHAR_MIN;
    _nl_global_locale.__ctype_tolower = (const int *)CURRENT_CTYPE(_NL_CTYPE_TOLOWER) - SCHAR_MIN;
    _nl_global_locale.__ctype_toupper = (const int *)CURRENT_CTYPE(_NL_CTYPE_TOUPPER) - SCHAR_MIN;
}

static bool is_byte(int letter) {
    return letter >= SCHAR_MIN && letter <= UCHAR_MAX;
}

int glibc_is_in_class(int letter, enum letter_class class) {
    return is_byte(letter) && _nl_global_locale.__ctype_b[letter] & class;
}

int glibc_tolower(int letter) {
    return is_byte(letter) ? _nl_global_locale.__ctype_tolower[letter] : letter;
}

int glibc_toupper(int letter) {
    return is_byte(letter) ? _nl_global_locale.__ctype_toupper[letter] : letter;
}

// `strcoll` has no way to fail, and another order would be a wrong answer.
int glibc_strcoll(const char *one, const char *other) {
    if (!archive_unpack(_NL_CURRENT_DATA(LC_COLLATE), _NL_COLLATE_WEIGHTMB, _NL_COLLATE_INDIRECTMB)) abort();
    return __strcoll_l(one, other, &_nl_global_locale);
}

size_t glibc_strftime(char *buffer, size_t capacity, const char *format, const struct tm *time) {
    return __strftime_l(buffer, capacity, format, time, &_nl_global_locale);
}

typeof(__gconv_transliterate) transliterate_with_unpacked_rules;

int __gconv_transliterate(struct __gconv_step *step, struct __gconv_step_data *data, const unsigned char *start,
                          const unsigned char **input, const unsigned char *end, unsigned char **output,
                          size_t *irreversible) {
    if (!archive_unpack(_NL_CURRENT_DATA(LC_CTYPE), _NL_CTYPE_TRANSLIT_FROM_IDX, _NL_CTYPE_TRANSLIT_TO_TBL)) abort();
    return transliterate_with_unpacked_rules(step, data, start, input, end, output, irreversible);
}
