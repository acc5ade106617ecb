#include "extension/apm/spans.h"
#include "base/settings.h"
#include "extension/callback.h"

// Converts a value to a string without running `__toString()`, since tracing must not change what a script does.
static zend_string *as_text(zval *value) {
    ZVAL_DEREF(value);
    if (Z_TYPE_P(value) == IS_OBJECT) return zend_string_copy(Z_OBJCE_P(value)->name);
    if (Z_TYPE_P(value) == IS_ARRAY) return ZSTR_KNOWN(ZEND_STR_ARRAY_CAPITALIZED);
    if (Z_TYPE_P(value) == IS_TRUE) return ZSTR_KNOWN(ZEND_STR_TRUE);
    return Z_TYPE_P(value) == IS_FALSE ? ZSTR_KNOWN(ZEND_STR_FALSE) : zval_get_string(value);
}

static void span_attributes_add(struct span_attributes *all, zend_string *key, zval *value) {
    zend_string **texts = all->texts[all->list.len];
    texts[0] = key;
    texts[1] = as_text(value);
    all->pairs[all->list.len].f0 = SPAN_STRING(texts[0]);
    all->pairs[all->list.len++].f1 = SPAN_STRING(texts[1]);
}

void span_attributes_init(struct span_attributes *all, HashTable *given) {
    all->list = (host_spans_attributes_t){all->pairs, 0};
    if (!given) return;
    ZEND_HASH_FOREACH_KEY_VAL(given, zend_ulong index, zend_string * key, zval * value) {
        if (all->list.len == MAX_ATTRIBUTES) break;
        span_attributes_add(all, key ? zend_string_copy(key) : zend_long_to_str(index), value);
    }
    ZEND_HASH_FOREACH_END();
}

void span_attributes_free(struct span_attributes *all) {
    for (size_t i = 0; i < all->list.len; i++) {
        zend_string_release(all->texts[i][0]);
        zend_string_release(all->texts[i][1]);
    }
}

host_spans_span_t span_begin(zend_string *name, HashTable *given, zend_string *statement) {
    if (!settings.instruments.has_apm) return 0;
    struct span_attributes attributes;
    span_attributes_init(&attributes, given);
    host_spans_span_t span =
        host_spans_begin(&SPAN_STRING(name), &attributes.list, statement ? &SPAN_STRING(statement) : NULL);
    span_attributes_free(&attributes);
    return span;
}

static zend_string *property(zend_object *exception, zend_known_string_id name) {
    zval scratch;
    return as_text(
        zend_read_property_ex(zend_get_exception_base(exception), exception, ZSTR_KNOWN(name), true, &scratch));
}

static void add_exception(host_spans_span_t *span, zend_object *thrown, zend_string *trace) {
    zend_string *message = property(thrown, ZEND_STR_MESSAGE), *file = property(thrown, ZEND_STR_FILE),
                *line = property(thrown, ZEND_STR_LINE);
    host_spans_add_exception(span,
                             &(host_spans_exception_t){SPAN_STRING(thrown->ce->name), SPAN_STRING(message),
                                                       SPAN_STRING(trace), SPAN_STRING(file), atoi(ZSTR_VAL(line))});
    zend_string_release(message);
    zend_string_release(file);
    zend_string_release(line);
}

void span_end(host_spans_span_t span) {
    if (!span || !settings.instruments.has_apm) return;
    if (EG(exception) && instanceof_function(EG(exception)->ce, zend_ce_throwable))
        add_exception(&span, EG(exception), ZSTR_EMPTY_ALLOC());
    host_spans_end(span);
}

// The parameter `?int $span_id`, which chooses the span that a function acts on.
struct target {
    zend_long given;
    bool is_absent;
    host_spans_span_t span;
};
#define NO_TARGET {.is_absent = true}
#define TARGET(target) &(target).given, &(target).is_absent

static host_spans_span_t *span_of(struct target *target) {
    target->span = target->given > 0 && target->given <= UINT32_MAX ? target->given : 0;
    return target->is_absent ? NULL : &target->span;
}

PHP_FUNCTION(oxphp_apm_trace) {
    zend_string *name;
    struct callback body;
    HashTable *attributes = NULL;
    PARSE_ARGS("Sf|h!", &name, CALLBACK(body), &attributes);
    zval span;
    ZVAL_LONG(&span, span_begin(name, attributes, NULL));
    callback_call(&body, return_value, 1, &span);
    span_end(Z_LVAL(span));
}

PHP_FUNCTION(oxphp_apm_start) {
    zend_string *name;
    HashTable *attributes = NULL;
    PARSE_ARGS("S|h!", &name, &attributes);
    RETURN_LONG(span_begin(name, attributes, NULL));
}

PHP_FUNCTION(oxphp_apm_end) {
    struct target target = {0};
    PARSE_ARGS("l", &target.given);
    span_end(*span_of(&target));
}

PHP_FUNCTION(oxphp_apm_attribute) {
    zend_string *key;
    zval *value;
    struct target target = NO_TARGET;
    PARSE_ARGS("Sz|l!", &key, &value, TARGET(target));
    if (!settings.instruments.has_apm) return;
    struct span_attributes attributes;
    span_attributes_init(&attributes, NULL);
    span_attributes_add(&attributes, zend_string_copy(key), value);
    host_spans_annotate(span_of(&target), &attributes.list);
    span_attributes_free(&attributes);
}

PHP_FUNCTION(oxphp_apm_event) {
    zend_string *name;
    HashTable *given = NULL;
    struct target target = NO_TARGET;
    PARSE_ARGS("S|h!l!", &name, &given, TARGET(target));
    if (!settings.instruments.has_apm) return;
    struct span_attributes attributes;
    span_attributes_init(&attributes, given);
    host_spans_add_event(span_of(&target), &SPAN_STRING(name), &attributes.list);
    span_attributes_free(&attributes);
}

PHP_FUNCTION(oxphp_apm_error) {
    zval *error, scratch;
    struct target target = NO_TARGET;
    PARSE_ARGS("z|l!", &error, TARGET(target));
    if (!settings.instruments.has_apm) return;
    zend_string *text;
    if (Z_TYPE_P(error) == IS_OBJECT && instanceof_function(Z_OBJCE_P(error), zend_ce_throwable)) {
        zend_object *thrown = Z_OBJ_P(error);
        zval *frames =
            zend_read_property_ex(zend_get_exception_base(thrown), thrown, ZSTR_KNOWN(ZEND_STR_TRACE), true, &scratch);
        text = Z_TYPE_P(frames) == IS_ARRAY ? zend_trace_to_string(Z_ARRVAL_P(frames), true) : ZSTR_EMPTY_ALLOC();
        add_exception(span_of(&target), thrown, text);
    } else {
        text = as_text(error);
        host_spans_add_exception(span_of(&target), &(host_spans_exception_t){.message = SPAN_STRING(text)});
    }
    zend_string_release(text);
}

PHP_FUNCTION(oxphp_apm_status) {
    zend_long code;
    zend_string *description = NULL;
    struct target target = NO_TARGET;
    PARSE_ARGS("l|S!l!", &code, &description, TARGET(target));
    if (!description) description = ZSTR_EMPTY_ALLOC();
    if (settings.instruments.has_apm)
        host_spans_set_status(span_of(&target), code == 1 || code == 2 ? code : 0, &SPAN_STRING(description));
}

static zend_string *part_of_header(size_t start, size_t length) {
    host_string_t header;
    host_spans_header(&header);
    zend_string *part = zend_string_init((char *)header.ptr + start, header.len >= start + length ? length : 0, false);
    host_string_free(&header);
    return part;
}

zend_string *current_trace_id(void) {
    return part_of_header(3, 32);
}

PHP_FUNCTION(oxphp_apm_header) {
    PARSE_NO_ARGS();
    RETURN_STR(part_of_header(0, 55));
}

PHP_FUNCTION(oxphp_apm_trace_id) {
    PARSE_NO_ARGS();
    RETURN_STR(current_trace_id());
}

PHP_FUNCTION(oxphp_apm_span_id) {
    PARSE_NO_ARGS();
    RETURN_STR(part_of_header(36, 16));
}
