#include "apcu/cache.h"
#include "base/errors.h"
#include "base/settings.h"
#include "task/task.h"
#include <ext/standard/php_var.h>
#include <php_ini.h>
#include <zend_smart_str.h>

// A lock is polled at intervals that double, up to the longest.
enum { FIRST_POLL_NANOSECONDS = 250000, LONGEST_POLL_NANOSECONDS = 16000000 };

// The host refuses keys far shorter than those that this truncates.
#define KEY(string) BYTES(ZSTR_VAL(string), ZSTR_LEN(string))

static bool is_on(const char *name) {
    return zend_ini_parse_bool(zend_ini_str(name, strlen(name), false));
}

bool apcu_is_enabled(void) {
    return is_on("apc.enabled") && (is_serving || is_on("apc.enable_cli"));
}

// An image outlives the cache that it was made with, so the settings are sent each time that they matter.
static void configure(void) {
    zval *size = cfg_get_entry(ZEND_STRL("apc.shm_size"));
    zend_long idle_seconds = INI_INT("apc.ttl");
    if (!size && idle_seconds <= 0) return;
    zend_string *problem = NULL;
    zend_long bytes = size && Z_TYPE_P(size) == IS_STRING ? zend_ini_parse_quantity(Z_STR_P(size), &problem) : 0;
    if (problem) zend_string_release(problem);
    // APCu takes a number below 1 MiB to be in MiB.
    uint64_t capacity = bytes < 1 << 20 ? (uint64_t)bytes << 20 : (uint64_t)bytes;
    host_cache_configure(bytes > 0 ? &capacity : NULL, MIN(MAX(idle_seconds, 0), UINT32_MAX));
}

static void serialize(zval *value, smart_str *text) {
    // A float keeps all its digits, whatever `serialize_precision` is.
    zend_long precision = PG(serialize_precision);
    if (Z_TYPE_P(value) == IS_DOUBLE) PG(serialize_precision) = -1;
    php_serialize_data_t seen = php_var_serialize_init();
    php_var_serialize(text, value, &seen);
    php_var_serialize_destroy(seen);
    if (Z_TYPE_P(value) == IS_DOUBLE) PG(serialize_precision) = precision;
}

static bool put_text(zend_string *key, const zend_string *text, uint32_t *lifetime, host_cache_condition_t *condition) {
    const char *rest = ZSTR_VAL(text), *end = rest + ZSTR_LEN(text);
    for (; end - rest > MAX_TRANSFER; rest += MAX_TRANSFER) {
        if (!host_cache_stage(BYTES(rest, MAX_TRANSFER))) return false;
    }
    configure();
    return host_cache_put(KEY(key), BYTES(rest, end - rest), lifetime, condition);
}

bool apcu_put(zend_string *key, zval *value, const zend_long *seconds, host_cache_condition_t *condition) {
    if (!apcu_is_enabled()) return false;
    ZVAL_DEREF(value);
    if (Z_TYPE_P(value) == IS_RESOURCE) {
        php_error_docref(NULL, E_WARNING, "Cannot store resources in apcu cache");
        return false;
    }
    // A negative lifetime has already expired, so the entry is removed instead.
    if (seconds && *seconds < 0) return host_cache_put(KEY(key), NULL, NULL, condition);
    smart_str text = {0};
    serialize(value, &text);
    uint32_t lifetime = seconds ? MIN(*seconds, UINT32_MAX) : 0;
    bool is_stored = !EG(exception) && text.s && put_text(key, text.s, seconds ? &lifetime : NULL, condition);
    smart_str_free(&text);
    return is_stored;
}

bool apcu_compare_and_swap(zend_string *key, zend_long old, zend_long new) {
    char text[32];
    int length = snprintf(text, sizeof text, "i:" ZEND_LONG_FMT ";", old);
    host_cache_condition_t condition = {.tag = HOST_CACHE_CONDITION_EQUAL_TO, .val.equal_to = *BYTES(text, length)};
    zval value;
    ZVAL_LONG(&value, new);
    return apcu_put(key, &value, NULL, &condition);
}

static bool get(zend_string *key, bool is_counted, zval *value) {
    host_types_bytes_t text;
    if (!apcu_is_enabled() || !host_cache_get(KEY(key), is_counted, &text)) return false;
    // PHP's parser needs a null-terminated string, and one that is freed if it bails out.
    char *copy = estrndup((char *)text.ptr, text.len);
    size_t length = text.len;
    host_types_bytes_free(&text);
    php_unserialize_with_options(value, copy, length, NULL, "apcu_fetch");
    efree(copy);
    return true;
}

bool apcu_fetch(zend_string *key, zval *value) {
    return get(key, true, value);
}

bool apcu_peek(zend_string *key, zval *value) {
    return get(key, false, value);
}

bool apcu_describe(zend_string *key, host_cache_entry_t *entry) {
    if (!apcu_is_enabled() || !host_cache_describe(KEY(key), entry)) return false;
    host_types_bytes_free(&entry->key);
    entry->key = (host_types_bytes_t){0};
    return true;
}

bool apcu_delete(zend_string *key) {
    return apcu_is_enabled() && host_cache_put(KEY(key), NULL, NULL, ONLY_IF(PRESENT));
}

host_cache_lock_outcome_t apcu_lock(zend_string *key) {
    for (uint64_t pause = FIRST_POLL_NANOSECONDS;; pause = MIN(2 * pause, LONGEST_POLL_NANOSECONDS)) {
        host_cache_lock_outcome_t outcome = host_cache_try_lock(KEY(key));
        if (outcome != HOST_CACHE_LOCK_OUTCOME_BUSY || !task_sleep(WAIT_LOCK, pause)) return outcome;
    }
}

void apcu_unlock(zend_string *key) {
    host_cache_unlock(KEY(key));
}

void apcu_walk(void (*visit)(const host_cache_entry_t *, void *), void *context) {
    for (zend_string *first = ZSTR_EMPTY_ALLOC(); first;) {
        host_cache_list_entry_t entries;
        host_cache_entries(KEY(first), &entries);
        zend_string_release(first);
        for (size_t i = 0; i < entries.len; i++) visit(&entries.ptr[i], context);
        // The key that follows another is that one with a zero byte after it.
        const host_types_bytes_t *last = entries.len > 0 ? &entries.ptr[entries.len - 1].key : NULL;
        first = last ? zend_string_concat2((char *)last->ptr, last->len, "", 1) : NULL;
        host_cache_list_entry_free(&entries);
    }
}

host_cache_totals_t apcu_measure(void) {
    host_cache_totals_t totals;
    configure();
    host_cache_measure(&totals);
    return totals;
}
