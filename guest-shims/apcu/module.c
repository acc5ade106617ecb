#include "apcu/module.h"
#include "apcu/cache.h"
#include "apcu/iterator.h"
#include "base/arginfo.h"

PHP_INI_BEGIN()
PHP_INI_ENTRY("apc.enabled", "1", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.enable_cli", "0", PHP_INI_SYSTEM, NULL)
PHP_INI_END()

static void store(INTERNAL_FUNCTION_PARAMETERS, host_cache_condition_t *condition) {
    zval *keys, *value = &EG(uninitialized_zval);
    zend_long seconds = 0;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "z|zl", &keys, &value, &seconds) == FAILURE) RETURN_THROWS();
    if (Z_TYPE_P(keys) == IS_STRING) RETURN_BOOL(apcu_put(Z_STR_P(keys), value, &seconds, condition));
    if (Z_TYPE_P(keys) != IS_ARRAY) {
        php_error_docref(NULL, E_WARNING, "The key must be a string, or an array of keys and values");
        RETURN_FALSE;
    }
    array_init(return_value);
    ZEND_HASH_FOREACH_KEY_VAL(Z_ARRVAL_P(keys), zend_ulong index, zend_string * name, value) {
        zend_string *key = name ? zend_string_copy(name) : zend_long_to_str(index);
        if (!apcu_put(key, value, &seconds, condition))
            add_assoc_long_ex(return_value, ZSTR_VAL(key), ZSTR_LEN(key), -1);
        zend_string_release(key);
    }
    ZEND_HASH_FOREACH_END();
}

static PHP_FUNCTION(apcu_store) {
    store(INTERNAL_FUNCTION_PARAM_PASSTHRU, ONLY_IF(ALWAYS));
}

static PHP_FUNCTION(apcu_add) {
    store(INTERNAL_FUNCTION_PARAM_PASSTHRU, ONLY_IF(ABSENT));
}

// Sets the result to what `ask` finds for a single key, or to false. For an array of keys, the result is an array of
// those that were found. Returns false only if a single key was not found.
static bool for_keys(zval *keys, zval *return_value, bool (*ask)(const char *key, size_t length, zval *result)) {
    RETVAL_FALSE;
    if (Z_TYPE_P(keys) != IS_ARRAY) {
        return try_convert_to_string(keys) && ask(Z_STRVAL_P(keys), Z_STRLEN_P(keys), return_value);
    }
    array_init(return_value);
    ZEND_HASH_FOREACH_VAL(Z_ARRVAL_P(keys), zval * item) {
        zend_string *key = zval_get_string(item);
        zval result;
        if (ask(ZSTR_VAL(key), ZSTR_LEN(key), &result)) zend_symtable_update(Z_ARRVAL_P(return_value), key, &result);
        zend_string_release(key);
    }
    ZEND_HASH_FOREACH_END();
    return true;
}

static PHP_FUNCTION(apcu_fetch) {
    zval *keys, *success = NULL;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "z|z", &keys, &success) == FAILURE) RETURN_THROWS();
    bool is_found = for_keys(keys, return_value, apcu_fetch);
    if (success) ZEND_TRY_ASSIGN_REF_BOOL(success, is_found);
}

static PHP_FUNCTION(apcu_exists) {
    zval *keys;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "z", &keys) == FAILURE) RETURN_THROWS();
    for_keys(keys, return_value, apcu_exists);
}

static PHP_FUNCTION(apcu_delete) {
    zval *keys;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "z", &keys) == FAILURE) RETURN_THROWS();
    bool is_iterator = Z_TYPE_P(keys) == IS_OBJECT && instanceof_function(Z_OBJCE_P(keys), apcu_iterator_class);
    if (Z_TYPE_P(keys) != IS_ARRAY && !is_iterator) {
        RETURN_BOOL(try_convert_to_string(keys) && apcu_delete(Z_STRVAL_P(keys), Z_STRLEN_P(keys)));
    }
    if (is_iterator) {
        RETVAL_TRUE;
    } else {
        array_init(return_value);
    }
    ZEND_HASH_FOREACH_VAL(is_iterator ? apcu_iterator_keys(Z_OBJ_P(keys)) : Z_ARRVAL_P(keys), zval * item) {
        zend_string *key = zval_get_string(item);
        bool is_left = !apcu_delete(ZSTR_VAL(key), ZSTR_LEN(key)) && !is_iterator;
        is_left ? (void)add_next_index_str(return_value, key) : zend_string_release(key);
    }
    ZEND_HASH_FOREACH_END();
}

static PHP_FUNCTION(apcu_cas) {
    zend_string *key;
    zend_long old, new;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "Sll", &key, &old, &new) == FAILURE) RETURN_THROWS();
    RETURN_BOOL(apcu_compare_and_swap(key, old, new));
}

static void count(INTERNAL_FUNCTION_PARAMETERS, zend_ulong direction) {
    zend_string *key;
    zend_long step = 1, seconds = 0;
    zval *success = NULL, old;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "S|lzl", &key, &step, &success, &seconds) == FAILURE) RETURN_THROWS();
    // A compare-and-swap loop. The tries are limited, because each also fails if the cache has no room.
    bool is_done = false;
    for (int tries = 0; !is_done && tries < 10000; tries++) {
        bool is_there = apcu_fetch(ZSTR_VAL(key), ZSTR_LEN(key), &old);
        if (is_there && Z_TYPE(old) != IS_LONG) {
            zval_ptr_dtor(&old);
            break;
        }
        RETVAL_LONG((is_there ? Z_LVAL(old) : 0) + direction * step);
        is_done = is_there ? apcu_compare_and_swap(key, Z_LVAL(old), Z_LVAL_P(return_value))
                           : apcu_put(key, return_value, &seconds, ONLY_IF(ABSENT));
    }
    if (!is_done) RETVAL_FALSE;
    if (success) ZEND_TRY_ASSIGN_REF_BOOL(success, is_done);
}

static PHP_FUNCTION(apcu_inc) {
    count(INTERNAL_FUNCTION_PARAM_PASSTHRU, 1);
}

static PHP_FUNCTION(apcu_dec) {
    count(INTERNAL_FUNCTION_PARAM_PASSTHRU, -1);
}

// No lock is held while the generator runs. If several callers race, all get the value that was stored first.
static PHP_FUNCTION(apcu_entry) {
    zend_string *key;
    zend_fcall_info call;
    zend_fcall_info_cache generator;
    zend_long seconds = 0;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "Sf|l", &key, &call, &generator, &seconds) == FAILURE) RETURN_THROWS();
    if (apcu_fetch(ZSTR_VAL(key), ZSTR_LEN(key), return_value)) return;
    zval first;
    call.retval = return_value;
    call.param_count = 1;
    call.params = ZEND_CALL_ARG(execute_data, 1);
    zend_call_function(&call, &generator);
    if (!EG(exception) && !apcu_put(key, return_value, &seconds, ONLY_IF(ABSENT)) &&
        apcu_fetch(ZSTR_VAL(key), ZSTR_LEN(key), &first)) {
        zval_ptr_dtor(return_value);
        RETURN_COPY_VALUE(&first);
    }
}

static PHP_FUNCTION(apcu_clear_cache) {
    ZEND_PARSE_PARAMETERS_NONE();
    if (apcu_is_enabled()) host_cache_clear();
    RETURN_TRUE;
}

static PHP_FUNCTION(apcu_enabled) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_BOOL(apcu_is_enabled());
}

struct totals {
    zend_long entries, hits, size;
    zval *list;
};

static bool add_up(const host_cache_entry_t *entry, void *context) {
    struct totals *totals = context;
    totals->entries++;
    totals->hits += entry->hits;
    totals->size += entry->size;
    if (totals->list) {
        zval fields;
        apcu_describe(entry, "info", &fields);
        add_next_index_zval(totals->list, &fields);
    }
    return true;
}

static PHP_FUNCTION(apcu_cache_info) {
    bool is_limited = false;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "|b", &is_limited) == FAILURE) RETURN_THROWS();
    zval list;
    struct totals totals = {.list = is_limited ? NULL : &list};
    if (totals.list) array_init(&list);
    apcu_walk("", 0, add_up, &totals);
    array_init(return_value);
    add_assoc_long(return_value, "num_entries", totals.entries);
    add_assoc_long(return_value, "num_hits", totals.hits);
    add_assoc_long(return_value, "mem_size", totals.size);
    if (totals.list) add_assoc_zval(return_value, "cache_list", &list);
}

static PHP_FUNCTION(apcu_sma_info) {
    bool is_limited = false;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "|b", &is_limited) == FAILURE) RETURN_THROWS();
    struct totals totals = {0};
    apcu_walk("", 0, add_up, &totals);
    array_init(return_value);
    add_assoc_long(return_value, "num_seg", 1);
    add_assoc_double(return_value, "seg_size", host_cache_capacity());
    add_assoc_double(return_value, "avail_mem", host_cache_capacity() - totals.size);
}

static bool describe_first(const host_cache_entry_t *entry, void *fields) {
    apcu_describe(entry, "key", fields);
    return false;
}

static PHP_FUNCTION(apcu_key_info) {
    zend_string *key;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "S", &key) == FAILURE) RETURN_THROWS();
    apcu_walk(ZSTR_VAL(key), ZSTR_LEN(key), describe_first, return_value);
    if (Z_TYPE_P(return_value) != IS_ARRAY) return;
    HashTable *fields = Z_ARRVAL_P(return_value);
    add_assoc_zval(return_value, "hits", zend_hash_str_find(fields, ZEND_STRL("num_hits")));
    if (zend_string_equals(key, Z_STR_P(zend_hash_find(fields, ZSTR_KNOWN(ZEND_STR_KEY))))) return;
    zend_array_destroy(fields);
    RETURN_NULL();
}

// clang-format off
#define ARGUMENTS(name, required, ...) ZEND_BEGIN_ARG_INFO_EX(name, 0, 0, required) __VA_ARGS__ ZEND_END_ARG_INFO()
#define OPTIONAL(name, type, value) ZEND_ARG_TYPE_INFO_WITH_DEFAULT_VALUE(0, name, type, 0, value)
#define STRING_KEY ZEND_ARG_TYPE_INFO(0, key, IS_STRING, 0)
#define SUCCESS_FLAG ZEND_ARG_INFO_WITH_DEFAULT_VALUE(1, success, "null")
#define TTL OPTIONAL(ttl, IS_LONG, "0")

ARGUMENTS(arginfo_store, 1, ZEND_ARG_INFO(0, key) OPTIONAL(value, IS_MIXED, "null") TTL)
ARGUMENTS(arginfo_fetch, 1, ZEND_ARG_INFO(0, key) SUCCESS_FLAG)
ARGUMENTS(arginfo_keys, 1, ZEND_ARG_INFO(0, key))
ARGUMENTS(arginfo_key, 1, STRING_KEY)
ARGUMENTS(arginfo_cas, 3, STRING_KEY ZEND_ARG_TYPE_INFO(0, old, IS_LONG, 0) ZEND_ARG_TYPE_INFO(0, new, IS_LONG, 0))
ARGUMENTS(arginfo_inc, 1, STRING_KEY OPTIONAL(step, IS_LONG, "1") SUCCESS_FLAG TTL)
ARGUMENTS(arginfo_entry, 2, STRING_KEY ZEND_ARG_TYPE_INFO(0, callback, IS_CALLABLE, 0) TTL)
ARGUMENTS(arginfo_info, 0, OPTIONAL(limited, _IS_BOOL, "false"))

static const zend_function_entry functions[] = {
    ZEND_FE(apcu_add, arginfo_store)
    ZEND_FE(apcu_cache_info, arginfo_info)
    ZEND_FE(apcu_cas, arginfo_cas)
    ZEND_FE(apcu_clear_cache, arginfo_bool)
    ZEND_FE(apcu_dec, arginfo_inc)
    ZEND_FE(apcu_delete, arginfo_keys)
    ZEND_FE(apcu_enabled, arginfo_bool)
    ZEND_FE(apcu_entry, arginfo_entry)
    ZEND_FE(apcu_exists, arginfo_keys)
    ZEND_FE(apcu_fetch, arginfo_fetch)
    ZEND_FE(apcu_inc, arginfo_inc)
    ZEND_FE(apcu_key_info, arginfo_key)
    ZEND_FE(apcu_sma_info, arginfo_info)
    ZEND_FE(apcu_store, arginfo_store)
    ZEND_FE_END
};
// clang-format on

static zend_result start_module(int type, int module_number) {
    apcu_iterator_register(module_number);
    return REGISTER_INI_ENTRIES();
}

zend_module_entry apcu_module_entry = {
    STANDARD_MODULE_HEADER,
    .name = "apcu",
    .functions = functions,
    .module_startup_func = start_module,
    // The version of APCu whose interface this implements.
    .version = "5.1.24",
    .build_id = ZEND_MODULE_BUILD_ID,
};
