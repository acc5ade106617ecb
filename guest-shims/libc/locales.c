// Sends to glibc the functions that depend on the locale, but that linking it first cannot replace.
#include <glibc.h>

#define CLASS_TEST(name, class)                  \
    int name(int letter) {                       \
        return glibc_is_in_class(letter, class); \
    }

CLASS_TEST(__wrap_isalnum, CLASS_ALNUM)
CLASS_TEST(__wrap_isalpha, CLASS_ALPHA)
CLASS_TEST(__wrap_isblank, CLASS_BLANK)
CLASS_TEST(__wrap_iscntrl, CLASS_CNTRL)
CLASS_TEST(__wrap_isgraph, CLASS_GRAPH)
CLASS_TEST(__wrap_islower, CLASS_LOWER)
CLASS_TEST(__wrap_isprint, CLASS_PRINT)
CLASS_TEST(__wrap_ispunct, CLASS_PUNCT)
CLASS_TEST(__wrap_isspace, CLASS_SPACE)
CLASS_TEST(__wrap_isupper, CLASS_UPPER)

int __wrap_tolower(int letter) {
    return glibc_tolower(letter);
}

int __wrap_toupper(int letter) {
    return glibc_toupper(letter);
}

int __wrap_strcoll(const char *one, const char *other) {
    return glibc_strcoll(one, other);
}

size_t __wrap_strftime(char *buffer, size_t capacity, const char *format, const struct tm *time) {
    return glibc_strftime(buffer, capacity, format, time);
}

int __real_mblen(const char *bytes, size_t length);

// PHP asks this for each byte of a CSV file, and every locale's encoding extends ASCII.
int __wrap_mblen(const char *bytes, size_t length) {
    return bytes && length > 0 && (signed char)*bytes > 0 ? 1 : __real_mblen(bytes, length);
}
