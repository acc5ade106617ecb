// Finds the steps of a conversion among the modules that are linked in, where glibc would load shared objects.
#include <gconv_int.h>

// The encoding through which all others are converted: UCS-4 in the machine's byte order.
#define PIVOT "INTERNAL"

#define ALIAS(...)
#define STEP(...)
#define MODULE(name)                                       \
    extern typeof(*(__gconv_fct)0) gconv_##name;           \
    extern typeof(*(__gconv_init_fct)0) gconv_init_##name; \
    [[gnu::weak]] extern typeof(*(__gconv_end_fct)0) gconv_end_##name;
#include "conversions.inc"
#undef MODULE
#define MODULE(...)

static const struct alias {
    const char *name, *meaning;
} aliases[] = {
#undef ALIAS
#define ALIAS(name, meaning) {name, meaning},
#include "conversions.inc"
#undef ALIAS
#define ALIAS(...)
};

static const struct step {
    const char *from, *to, *built_in;
    __gconv_fct convert;
    __gconv_init_fct begin;
    __gconv_end_fct end;
} steps[] = {
#undef STEP
#define STEP(source, target, code) {.from = source, .to = target, code},
#define BUILT_IN(name) .built_in = name
#define IN_MODULE(name) .convert = gconv_##name, .begin = gconv_init_##name, .end = gconv_end_##name
#include "conversions.inc"
};

static int compare_with_alias(const void *name, const void *alias) {
    return strcmp(name, ((const struct alias *)alias)->name);
}

static const char *meaning_of(const char *name) {
    const struct alias *alias =
        bsearch(name, aliases, sizeof aliases / sizeof *aliases, sizeof *aliases, compare_with_alias);
    return alias ? alias->meaning : name;
}

int __gconv_compare_alias(const char *one, const char *other) {
    return strcmp(meaning_of(one), meaning_of(other));
}

static int compare_steps(const void *left, const void *right) {
    const struct step *one = left, *other = right;
    return strcmp(one->from, other->from) ?: strcmp(one->to, other->to);
}

static const struct step *find_step(const char *from, const char *to) {
    const struct step wanted = {.from = from, .to = to};
    return bsearch(&wanted, steps, sizeof steps / sizeof *steps, sizeof *steps, compare_steps);
}

static int begin_step(const struct step *step, struct __gconv_step *begun) {
    *begun = (struct __gconv_step){.__from_name = (char *)step->from,
                                   .__to_name = (char *)step->to,
                                   .__fct = step->convert,
                                   .__end_fct = step->end};
    if (!step->built_in) return step->begin(begun);
    __gconv_get_builtin_trans(step->built_in, begun);
    return __GCONV_OK;
}

int __gconv_close_transform(struct __gconv_step *begun, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (begun[i].__end_fct) begun[i].__end_fct(&begun[i]);
    }
    free(begun);
    return __GCONV_OK;
}

int __gconv_find_transform(const char *to, const char *from, struct __gconv_step **result, size_t *count, int flags) {
    from = meaning_of(from);
    to = meaning_of(to);
    if (flags & GCONV_AVOID_NOCONV && strcmp(from, to) == 0) return __GCONV_NULCONV;

    const struct step *route[2] = {find_step(from, to)};
    *count = route[0] ? 1 : 2;
    if (!route[0] && !((route[0] = find_step(from, PIVOT)) && (route[1] = find_step(PIVOT, to)))) return __GCONV_NOCONV;

    struct __gconv_step *begun = malloc(*count * sizeof *begun);
    if (!begun) return __GCONV_NOMEM;
    for (size_t i = 0; i < *count; i++) {
        int status = begin_step(route[i], &begun[i]);
        if (status == __GCONV_OK) continue;
        __gconv_close_transform(begun, i);
        return status;
    }
    *result = begun;
    return __GCONV_OK;
}
