#include "apcu/cache.h"
#include "base/settings.h"
#include <ext/standard/php_var.h>
#include <zend_smart_str.h>

// A value is passed to the host in one call, and a call may pass at most 4 MiB.
enum { MAX_VALUE_BYTES = 3 << 20, MAX_KEY_BYTES = 4096 };

#define RAW(text, length) (&(host_types_bytes_t){(uint8_t *)(text), (length)})
#define KEY(string) RAW(ZSTR_VAL(string), MIN(ZSTR_LEN(string), MAX_KEY_BYTES + 1))

static bool is_on(const char *name) {
    return zend_ini_parse_bool(zend_ini_str(name, strlen(name), false));
}

bool apcu_is_enabled(void) {
    return is_on("apc.enabled") && (is_serving || is_on("apc.enable_cli"));
}

bool apcu_put(zend_string *key, zval *value, const zend_long *seconds, host_cache_condition_t *condition) {
    if (!apcu_is_enabled() || ZSTR_LEN(key) > MAX_KEY_BYTES) return false;
    smart_str text = {0};
    php_serialize_data_t seen = php_var_serialize_init();
    php_var_serialize(&text, value, &seen);
    php_var_serialize_destroy(seen);
    uint32_t lifetime = seconds ? MIN(*seconds, UINT32_MAX) : 0;
    // A negative lifetime has already expired, so the entry is removed instead.
    bool is_stored = !EG(exception) && text.s && ZSTR_LEN(text.s) <= MAX_VALUE_BYTES &&
                     host_cache_put(KEY(key), seconds && *seconds < 0 ? NULL : RAW(ZSTR_VAL(text.s), ZSTR_LEN(text.s)),
                                    seconds ? &lifetime : NULL, condition);
    smart_str_free(&text);
    return is_stored;
}

bool apcu_fetch(const char *key, size_t length, zval *value) {
    host_types_bytes_t text;
    if (!apcu_is_enabled() || length > MAX_KEY_BYTES || !host_cache_get(RAW(key, length), &text)) return false;
    // PHP's parser needs a null-terminated string.
    char *copy = estrndup((char *)text.ptr, text.len);
    php_unserialize_with_options(value, copy, text.len, NULL, "apcu_fetch");
    host_types_bytes_free(&text);
    efree(copy);
    return true;
}

bool apcu_delete(const char *key, size_t length) {
    return apcu_is_enabled() && length <= MAX_KEY_BYTES &&
           host_cache_put(RAW(key, length), NULL, NULL, ONLY_IF(PRESENT));
}

void apcu_walk(const char *first, size_t length, bool (*visit)(const host_cache_entry_t *, void *), void *context) {
    char next[MAX_KEY_BYTES + 1];
    memcpy(next, first, length = MIN(length, MAX_KEY_BYTES));
    for (bool keep_going = apcu_is_enabled(); keep_going;) {
        host_cache_list_entry_t entries;
        host_cache_entries(RAW(next, length), &entries);
        keep_going = entries.len > 0;
        for (size_t i = 0; keep_going && i < entries.len; i++) {
            memcpy(next, entries.ptr[i].key.ptr, length = MIN(entries.ptr[i].key.len, MAX_KEY_BYTES));
            next[length++] = '\0';
            keep_going = visit(&entries.ptr[i], context);
        }
        host_cache_list_entry_free(&entries);
    }
}

void apcu_describe(const host_cache_entry_t *entry, const char *name_of_key, zval *fields) {
    array_init(fields);
    add_assoc_stringl(fields, name_of_key, (char *)entry->key.ptr, entry->key.len);
    add_assoc_long(fields, "ttl", entry->lifetime);
    add_assoc_long(fields, "num_hits", entry->hits);
    add_assoc_long(fields, "mtime", entry->created);
    add_assoc_long(fields, "creation_time", entry->created);
    add_assoc_long(fields, "mem_size", entry->size);
}

bool apcu_exists(const char *key, size_t length, zval *result) {
    host_types_bytes_t text = {0};
    ZVAL_BOOL(result, apcu_is_enabled() && length <= MAX_KEY_BYTES && host_cache_get(RAW(key, length), &text));
    host_types_bytes_free(&text);
    return Z_TYPE_P(result) == IS_TRUE;
}

bool apcu_compare_and_swap(zend_string *key, zend_long old, zend_long new) {
    char text[32];
    host_cache_condition_t condition = {.tag = HOST_CACHE_CONDITION_EQUAL_TO};
    condition.val.equal_to = *RAW(text, snprintf(text, sizeof text, "i:" ZEND_LONG_FMT ";", old));
    zval value;
    ZVAL_LONG(&value, new);
    return apcu_put(key, &value, NULL, &condition);
}
