// What the port of glibc offers besides the standard functions, which replace wasi-libc's by being linked first.
#pragma once
#include <stddef.h>
#include <time.h>

// The longest name that `setlocale` accepts. The longest in use is like `ca_ES.ISO-8859-15@valencia`.
enum { MAX_LOCALE_NAME = 40 };

// The room for a name of LC_ALL, which may list all of glibc's twelve categories.
enum { MAX_COMPOSITE_LOCALE_NAME = 12 * (sizeof "LC_IDENTIFICATION=;" + MAX_LOCALE_NAME) };

// The bits in a compiled locale's table of bytes.
enum letter_class {
    CLASS_BLANK = 0x1,
    CLASS_CNTRL = 0x2,
    CLASS_PUNCT = 0x4,
    CLASS_ALNUM = 0x8,
    CLASS_UPPER = 0x100,
    CLASS_LOWER = 0x200,
    CLASS_ALPHA = 0x400,
    CLASS_SPACE = 0x2000,
    CLASS_PRINT = 0x4000,
    CLASS_GRAPH = 0x8000,
};

// wasi-libc defines the namesakes of these beside functions that other libraries need, so they cannot just be replaced.
int glibc_is_in_class(int letter, enum letter_class class);
int glibc_tolower(int letter);
int glibc_toupper(int letter);
int glibc_strcoll(const char *one, const char *other);
size_t glibc_strftime(char *buffer, size_t capacity, const char *format, const struct tm *time);
struct tm *glibc_localtime_r(const time_t *time, struct tm *result);

// gettext's current domain, and the directory and codeset of each domain.
extern const char *_nl_current_default_domain;
extern struct binding *_nl_domain_bindings;

// Replaces saved values of those two with copies that they own.
void text_domains_copy(const char **current, struct binding **bindings);

// Frees the two, and restores their defaults.
void text_domains_reset(void);

// Makes gettext look at the files again when it next needs them, and read those that are new or have changed.
void catalogues_search_again(void);
