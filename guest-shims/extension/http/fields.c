#include "extension/http/fields.h"
#include "sapi/error_handler.h"
#include <ext/standard/url.h>

// Bypasses the error handler. PHP gives these warnings before a script can set one, so applications do not expect them.
static void warn_of_limit(const char *what, zend_long limit, const char *setting) {
    WITHOUT_ERROR_HANDLER(php_error_docref(NULL, E_WARNING,
                                           "%s exceeded " ZEND_LONG_FMT ". To increase the limit change %s in php.ini.",
                                           what, limit, setting));
}

static void warn_of_too_many(void) {
    warn_of_limit("Input variables", PG(max_input_vars), "max_input_vars");
}

static zend_string *decode(const char *start, const char *end, size_t (*how)(char *, size_t)) {
    zend_string *text = zend_string_init(start, end - start, false);
    ZSTR_LEN(text) = how(ZSTR_VAL(text), ZSTR_LEN(text));
    return text;
}

static const char *find(const char *start, const char *end, char wanted) {
    const char *found = memchr(start, wanted, end - start);
    return found ? found : end;
}

// Counts the `[...]` groups from `start` to `end`. Returns 0 if there is anything else.
static zend_long count_brackets(const char *start, const char *end) {
    zend_long count = 0;
    for (; start < end; start++, count++) {
        if (*start != '[' || (start = find(start, end, ']')) == end) return 0;
    }
    return count;
}

// Finds or adds the element with this key, where `[]` appends. Returns NULL if the array has no next index.
static zval *place_in(zval *array, const char *start, const char *end, bool is_in_brackets) {
    if (Z_TYPE_P(array) != IS_ARRAY) {
        zval_ptr_dtor(array);
        array_init(array);
    }
    HashTable *items = Z_ARRVAL_P(array);
    if (is_in_brackets && start == end) return zend_hash_next_index_insert(items, &EG(uninitialized_zval));
    zval *place = zend_symtable_str_find(items, start, end - start);
    return place ? place : zend_symtable_str_update(items, start, end - start, &EG(uninitialized_zval));
}

static zval *place_of(zval *fields, const zend_string *name, bool *is_too_deep) {
    const char *start = ZSTR_VAL(name), *end = start + ZSTR_LEN(name), *bracket = find(start, end, '[');
    zend_long depth = bracket > start ? count_brackets(bracket, end) : 0;
    *is_too_deep |= depth > PG(max_input_nesting_level);
    if (start == end || depth > PG(max_input_nesting_level)) return NULL;
    zval *place = place_in(fields, start, depth > 0 ? bracket : end, false);
    for (; place && depth > 0; depth--, bracket++) {
        start = bracket + 1;
        bracket = find(start, end, ']');
        place = place_in(place, start, bracket, true);
    }
    return place;
}

void parse_fields(const char *text, size_t length, zval *fields) {
    array_init(fields);
    zend_long count = 0;
    bool is_too_deep = false;
    for (const char *end = text + length, *next; text < end; text = next + 1) {
        next = find(text, end, '&');
        if (text < next && ++count > PG(max_input_vars)) {
            warn_of_too_many();
            break;
        }
        const char *equals = find(text, next, '=');
        zend_string *name = decode(text, equals, php_url_decode);
        zval *place = place_of(fields, name, &is_too_deep);
        zend_string_release(name);
        if (!place) continue;
        zval_ptr_dtor(place);
        ZVAL_STR(place, decode(MIN(equals + 1, next), next, php_url_decode));
    }
    if (is_too_deep)
        warn_of_limit("Input variable nesting level", PG(max_input_nesting_level), "max_input_nesting_level");
}

// The first of two cookies with the same name wins, since a browser sends the more specific one first.
void parse_cookies(const char *header, zval *cookies) {
    array_init(cookies);
    for (const char *end = header + strlen(header), *next; header < end; header = next + 1) {
        header += strspn(header, " \t");
        next = find(header, end, ';');
        const char *equals = find(header, next, '=');
        if (equals == header) continue;
        if (zend_array_count(Z_ARRVAL_P(cookies)) >= PG(max_input_vars)) return warn_of_too_many();
        zval *place = place_in(cookies, header, equals, false);
        if (Z_ISNULL_P(place)) ZVAL_STR(place, decode(MIN(equals + 1, next), next, php_raw_url_decode));
    }
}
