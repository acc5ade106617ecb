// Gives glibc's sources what they expect of the rest of glibc, on top of wasi-libc. There is one thread, one version of
// each symbol, and no dynamic loading.
#pragma once
#pragma clang system_header
#define _GNU_SOURCE 1

// This has the size of wasi-libc's, and is also in its initial state when zeroed.
typedef struct {
    int __count;
    union {
        unsigned __wch;
        char __wchb[4];
    } __value;
} __mbstate_t, mbstate_t;
#define __DEFINED_mbstate_t

#include <alloca.h>
#include <byteswap.h>
#include <ctype.h>
#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <locale.h>
#include <pwd.h>
#include <search.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

// The build's configuration.
#define _LIBC 1
#define SHARED 1
#define IS_IN(part) 1
#define SHLIB_COMPAT(...) 0
#define HAVE_BUILTIN_EXPECT 1
#define __USE_GNU 1
#define __USE_MISC 1
#define __USE_XOPEN 1
#define __USE_XOPEN2K 1
#define __TIMESIZE 64
#define LOCALEDIR "/usr/share/locale"
#define TZDEFAULT "/etc/localtime"
#undef _POSIX_MAPPED_FILES

// Declarations and symbols.
#define __BEGIN_DECLS
#define __END_DECLS
#define __THROW
#define __THROWNL
#define __GNUC_PREREQ(major, minor) 0
#define __flexarr []
#define __restrict_arr
#define __attribute_format_arg__(index)
#define __attribute_maybe_unused__ __attribute__((unused))
#define __attribute_nonnull__(indexes)
#define __nonnull(indexes)
#define __attribute_warn_unused_result__
#define __attribute_noinline__
#define __always_inline inline __attribute__((always_inline))
#define __glibc_likely(condition) __builtin_expect(condition, 1)
#define __glibc_unlikely(condition) __builtin_expect(condition, 0)
#define attribute_hidden
#define attribute_compat_text_section
#define weak_function
#define weak_extern(name)
#define libc_hidden_proto(name)
#define libc_hidden_def(name)
#define libc_hidden_ver(name, other)
#define libc_hidden_weak(name)
#define libc_hidden_data_def(name)
#define NAME_OF(symbol) #symbol
#define strong_alias(name, other) extern __typeof(name) other __attribute__((alias(NAME_OF(name))));
#define weak_alias strong_alias
#define versioned_symbol(library, name, other, version) strong_alias(name, other)
#define DL_CALL_FCT(function, arguments) function arguments
#define PTR_DEMANGLE(pointer) (void)0

// Threads.
#define __thread
#define attribute_tls_model_ie
#define atomic_load_acquire(pointer) (*(pointer))
#define atomic_store_release(pointer, value) (*(pointer) = (value))
#define __libc_lock_define(...)
#define __libc_lock_define_initialized(...)
#define __libc_lock_define_initialized_recursive(...)
#define __libc_lock_lock(lock) (void)0
#define __libc_lock_lock_recursive(lock) (void)0
#define __libc_lock_unlock(lock) (void)0
#define __libc_lock_unlock_recursive(lock) (void)0
#define __libc_rwlock_define(...)
#define __libc_rwlock_define_initialized(...)
#define __libc_rwlock_init(lock) (void)0
#define __libc_rwlock_fini(lock) (void)0
#define __libc_rwlock_rdlock(lock) (void)0
#define __libc_rwlock_wrlock(lock) (void)0
#define __libc_rwlock_unlock(lock) (void)0

// Locales. wasi-libc has the same numbers for the categories that it knows.
#define _LOCALE_H 1
#include <bits/locale.h>
#define LC_PAPER __LC_PAPER
#define LC_NAME __LC_NAME
#define LC_ADDRESS __LC_ADDRESS
#define LC_TELEPHONE __LC_TELEPHONE
#define LC_MEASUREMENT __LC_MEASUREMENT
#define LC_IDENTIFICATION __LC_IDENTIFICATION
#define __LC_LAST 13

struct __locale_struct {
    struct __locale_data *__locales[__LC_LAST];
    const unsigned short *__ctype_b;
    const int *__ctype_tolower, *__ctype_toupper;
    const char *__names[__LC_LAST];
};
extern struct __locale_struct _nl_global_locale;
extern const struct __locale_struct _nl_C_locobj;
#define _nl_C_locobj_ptr ((locale_t) & _nl_C_locobj)
#define __current_locale_name(category) _nl_global_locale.__names[category]

enum { _ISdigit = 0x800, _ISalpha = 0x400, _ISspace = 0x2000, _ISalnum = 8 };
#define __isalnum_l(letter, locale) ((locale)->__ctype_b[(int)(letter)] & _ISalnum)
#define __isalpha_l(letter, locale) ((locale)->__ctype_b[(int)(letter)] & _ISalpha)
#define __isdigit_l(letter, locale) ((locale)->__ctype_b[(int)(letter)] & _ISdigit)
#define __isspace_l(letter, locale) ((locale)->__ctype_b[(int)(letter)] & _ISspace)
#define __tolower_l(letter, locale) (locale)->__ctype_tolower[(int)(letter)]
#define __toupper_l(letter, locale) (locale)->__ctype_toupper[(int)(letter)]

static inline int __strncasecmp_l(const char *one, const char *other, size_t length, locale_t locale) {
    for (; length > 0; length--, one++, other++) {
        int difference = __tolower_l(*one, locale) - __tolower_l(*other, locale);
        if (difference != 0 || *one == '\0') return difference;
    }
    return 0;
}
#define __strcasecmp_l(one, other, locale) __strncasecmp_l(one, other, SIZE_MAX, locale)

// wasi-libc keeps these names, for its own `locale_t`.
#define nl_langinfo_l glibc_nl_langinfo_l
#define __nl_langinfo_l __glibc_nl_langinfo_l
#define strcoll_l glibc_strcoll_l
#define __strcoll_l __glibc_strcoll_l
#define strftime_l glibc_strftime_l
#define __strftime_l __glibc_strftime_l
#define iswctype glibc_iswctype
#define wctype glibc_wctype

// glibc's private names for public functions.
#define __alloca alloca
#define __asprintf asprintf
#define __close_nocancel_nostatus close
#define __closedir closedir
#define __fstat64_time64 fstat
#define __getcwd getcwd
#define __mempcpy mempcpy
#define __opendir opendir
#define __readdir64 readdir
#define __snprintf snprintf
#define __stpcpy stpcpy
#define __strcasecmp strcasecmp
#define __strchrnul strchrnul
#define __strdup strdup
#define __strndup strndup
#define __strnlen strnlen
#define __sysconf sysconf
#define __wcscat wcscat
#define __wcschr wcschr
#define __wcslen wcslen
#define __wcsnlen wcsnlen
#define __wmemchr wmemchr
#define __wmemcmp wmemcmp
#define __wmempcpy(to, from, length) (wmemcpy(to, from, length) + (length))
#define __open_nocancel open
#define __read_nocancel read
#define __close_nocancel close
#define __set_errno(value) (errno = (value))
#define __chk_fail abort
#define __libc_fatal(message) abort()
#define __libc_enable_secure 0
#define __libc_use_alloca(size) ((size) <= 4096)
#define alloca_account(size, used) (used += (size), alloca(size))
#define __stat64_t64 stat
#define __time64_t time_t

// Time.
#define __isleap(year) ((year) % 4 == 0 && ((year) % 100 != 0 || (year) % 400 == 0))
#define __localtime_r glibc_localtime_r
#define __localtime64_r glibc_localtime_r
#define __mktime64 mktime
#define __tzname glibc_tzname
#define __tzset glibc_tzset
extern const unsigned short __mon_yday[2][13];
extern char *__tzname[2], *tzname[2];
extern struct tm _tmbuf;
extern int __use_tzfile;
struct tm *glibc_localtime_r(const time_t *time, struct tm *result);
struct tm *__tz_convert(time_t time, int is_local, struct tm *result);
void __tzset(void);
void __tzset_parse_tz(const char *rules);
void __tzfile_read(const char *name, size_t extra, char **extra_memory);
void __tzfile_compute(time_t time, int is_local, long *leap_correction, int *leap_seconds, struct tm *result);
void __tzfile_default(const char *standard, const char *summer, int standard_offset, int summer_offset);
int __offtime(time_t time, long offset, struct tm *result);
char *__strptime_internal(const char *text, const char *format, struct tm *result, void *state, locale_t locale);
size_t __strftime_l(char *buffer, size_t capacity, const char *format, const struct tm *time, locale_t locale);

// Text.
int __strcoll_l(const char *one, const char *other, locale_t locale);
char *__nl_langinfo_l(int item, locale_t locale);
size_t __mbrtowc(wchar_t *result, const char *bytes, size_t length, mbstate_t *state);
size_t __mbsrtowcs(wchar_t *result, const char **bytes, size_t capacity, mbstate_t *state);
size_t __mbsrtowcs_l(wchar_t *result, const char **bytes, size_t capacity, mbstate_t *state, locale_t locale);
wint_t __btowc(int byte);
wctype_t __wctype(const char *name);
int __iswctype(wint_t letter, wctype_t class);
#define __mbsinit(state) ((state)->__count == 0)

// `glob`. A directory has no descriptor, and `~` is never expanded.
#define __dirfd(directory) -1
#define __fstatat64 fstatat
int __glob_pattern_p(const char *pattern, int has_escapes);
#define __getlogin_r(...) ENOSYS
#define __getpwnam_r(...) ENOSYS

// Locales and conversions are built in, so no search path applies. These calls are in code that is never reached.
#define __argz_create_sep(...) 0
#define __argz_add_sep(...) 0
#define __argz_count(...) 0
#define __argz_stringify(...) (void)0
#define __argz_next(...) NULL
extern struct loaded_l10nfile *_nl_locale_file_list[];

// gettext looks each message up afresh. Its cache of translations would outlive a change of `LANGUAGE` or of the file.
#define __tfind(...) NULL
#define __tsearch(...) NULL
#define __tdestroy(...) (void)0

// gettext would keep the `OUTPUT_CHARSET` of the first request for all.
#define __libc_secure_getenv(name) NULL
