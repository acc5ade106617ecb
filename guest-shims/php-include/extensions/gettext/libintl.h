// glibc's gettext, with counts as wide as PHP's integers.
#pragma once
#include <limits.h>
#include <locale.h>
#include <stdint.h>

char *textdomain(const char *domain);
char *bindtextdomain(const char *domain, const char *directory);
char *bind_textdomain_codeset(const char *domain, const char *codeset);
char *__dcigettext(const char *domain, const char *one, const char *many, int is_plural, unsigned long count,
                   int category);

// Plural rules tell large numbers apart only by their last digits.
static inline char *dcngettext(const char *domain, const char *one, const char *many, uint64_t count, int category) {
    enum { LARGE = 1000000000 };
    return __dcigettext(domain, one, many, 1, count > ULONG_MAX ? LARGE + count % LARGE : count, category);
}

#define dngettext(domain, one, many, count) dcngettext(domain, one, many, count, LC_MESSAGES)
#define ngettext(one, many, count) dngettext(NULL, one, many, count)
#define dcgettext(domain, message, category) __dcigettext(domain, message, NULL, 0, 0, category)
#define dgettext(domain, message) dcgettext(domain, message, LC_MESSAGES)
#define gettext(message) dgettext(NULL, message)
