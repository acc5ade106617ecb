#include "apcu/module.h"
#include "apcu/cache.h"
#include "apcu/iterator.h"
#include "apcu/reports.h"
#include "base/arginfo.h"

PHP_INI_BEGIN()
PHP_INI_ENTRY("apc.enabled", "1", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.enable_cli", "0", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.shm_size", "32M", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.ttl", "0", PHP_INI_SYSTEM, NULL)
// Applications read these and php.ini files set them, but they tune parts of APCu that this cache does not have.
PHP_INI_ENTRY("apc.coredump_unmap", "0", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.entries_hint", "4096", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.gc_ttl", "3600", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.mmap_file_mask", NULL, PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.preload_path", NULL, PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.serializer", "php", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.shm_segments", "1", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.slam_defense", "0", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.smart", "0", PHP_INI_SYSTEM, NULL)
PHP_INI_ENTRY("apc.use_request_time", "0", PHP_INI_ALL, NULL)
PHP_INI_END()

static void store(INTERNAL_FUNCTION_PARAMETERS, host_cache_condition_t *condition) {
    zval *keys, *value = NULL;
    zend_long seconds = 0;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "z|zl", &keys, &value, &seconds) == FAILURE) RETURN_THROWS();
    if (Z_TYPE_P(keys) == IS_STRING) RETURN_BOOL(value && apcu_put(Z_STR_P(keys), value, &seconds, condition));
    if (Z_TYPE_P(keys) != IS_ARRAY) {
        php_error_docref(NULL, E_WARNING, "The key must be a string, or an array of keys and values");
        RETURN_FALSE;
    }
    array_init(return_value);
    ZEND_HASH_FOREACH_KEY_VAL(Z_ARRVAL_P(keys), zend_ulong index, zend_string * name, value) {
        zend_string *key = name ? zend_string_copy(name) : zend_long_to_str(index);
        if (EG(exception) || !apcu_put(key, value, &seconds, condition))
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

// Returns NULL, with a warning, unless `key` is a string.
static zend_string *key_in(zval *key) {
    ZVAL_DEREF(key);
    if (Z_TYPE_P(key) == IS_STRING) return Z_STR_P(key);
    php_error_docref(NULL, E_WARNING, "A key must be a string, not %s", zend_zval_value_name(key));
    return NULL;
}

// Sets the result to what `ask` finds for a single key, or to false. For an array of keys, the result is an array of
// those that were found. Returns false only if a single key was not found.
static bool for_keys(zval *keys, zval *return_value, bool (*ask)(zend_string *key, zval *result)) {
    RETVAL_FALSE;
    if (Z_TYPE_P(keys) != IS_ARRAY) return try_convert_to_string(keys) && ask(Z_STR_P(keys), return_value);
    array_init(return_value);
    ZEND_HASH_FOREACH_VAL(Z_ARRVAL_P(keys), zval * item) {
        zend_string *key = key_in(item);
        zval result;
        if (key && ask(key, &result)) zend_symtable_update(Z_ARRVAL_P(return_value), key, &result);
    }
    ZEND_HASH_FOREACH_END();
    return true;
}

static bool exists(zend_string *key, zval *result) {
    ZVAL_BOOL(result, apcu_describe(key, &(host_cache_entry_t){0}));
    return Z_TYPE_P(result) == IS_TRUE;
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
    for_keys(keys, return_value, exists);
}

static PHP_FUNCTION(apcu_delete) {
    zval *keys;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "z", &keys) == FAILURE) RETURN_THROWS();
    if (Z_TYPE_P(keys) == IS_OBJECT && instanceof_function(Z_OBJCE_P(keys), apcu_iterator_class))
        RETURN_BOOL(apcu_iterator_delete(Z_OBJ_P(keys)));
    if (Z_TYPE_P(keys) != IS_ARRAY) RETURN_BOOL(key_in(keys) && apcu_delete(Z_STR_P(keys)));
    array_init(return_value);
    ZEND_HASH_FOREACH_VAL(Z_ARRVAL_P(keys), zval * item) {
        zend_string *key = key_in(item);
        if (!key || !apcu_delete(key)) zval_add_ref(zend_hash_next_index_insert(Z_ARRVAL_P(return_value), item));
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
    for (int tries = 0; !is_done && apcu_is_enabled() && tries < 10000; tries++) {
        bool is_there = apcu_peek(key, &old);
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

// Only callers with the same key wait while the generator runs, where APCu locks its whole cache.
static PHP_FUNCTION(apcu_entry) {
    zend_string *key;
    zend_fcall_info call;
    zend_fcall_info_cache generator;
    zend_long seconds = 0;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "Sf|l", &key, &call, &generator, &seconds) == FAILURE) RETURN_THROWS();
    if (!apcu_is_enabled() || apcu_fetch(key, return_value)) return;
    host_cache_lock_outcome_t lock = apcu_lock(key);
    if (lock == HOST_CACHE_LOCK_OUTCOME_BUSY) return;
    if (!apcu_peek(key, return_value)) {
        call.retval = return_value;
        call.param_count = 1;
        call.params = ZEND_CALL_ARG(execute_data, 1);
        zend_call_function(&call, &generator);
        if (Z_ISREF_P(return_value)) zend_unwrap_reference(return_value);
        if (!EG(exception)) apcu_put(key, return_value, &seconds, ONLY_IF(ABSENT));
    }
    if (lock == HOST_CACHE_LOCK_OUTCOME_LOCKED) apcu_unlock(key);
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

// clang-format off
#define ARGUMENTS(name, required, types, ...) \
    ZEND_BEGIN_ARG_WITH_RETURN_TYPE_MASK_EX(name, 0, required, types) __VA_ARGS__ ZEND_END_ARG_INFO()
#define OPTIONAL(name, type, value) ZEND_ARG_TYPE_INFO_WITH_DEFAULT_VALUE(0, name, type, 0, value)
#define STRING_KEY ZEND_ARG_TYPE_INFO(0, key, IS_STRING, 0)
#define SUCCESS_FLAG ZEND_ARG_INFO_WITH_DEFAULT_VALUE(1, success, "null")
#define TTL OPTIONAL(ttl, IS_LONG, "0")

ARGUMENTS(arginfo_store, 1, MAY_BE_ARRAY | MAY_BE_BOOL, ZEND_ARG_INFO(0, key) OPTIONAL(value, IS_MIXED, NULL) TTL)
ARGUMENTS(arginfo_fetch, 1, MAY_BE_ANY, ZEND_ARG_INFO(0, key) SUCCESS_FLAG)
ARGUMENTS(arginfo_keys, 1, MAY_BE_ARRAY | MAY_BE_BOOL, ZEND_ARG_INFO(0, key))
ARGUMENTS(arginfo_key, 1, MAY_BE_ARRAY | MAY_BE_NULL, STRING_KEY)
ARGUMENTS(arginfo_cas, 3, MAY_BE_BOOL,
    STRING_KEY ZEND_ARG_TYPE_INFO(0, old, IS_LONG, 0) ZEND_ARG_TYPE_INFO(0, new, IS_LONG, 0))
ARGUMENTS(arginfo_inc, 1, MAY_BE_LONG | MAY_BE_FALSE, STRING_KEY OPTIONAL(step, IS_LONG, "1") SUCCESS_FLAG TTL)
ARGUMENTS(arginfo_entry, 2, MAY_BE_ANY, STRING_KEY ZEND_ARG_TYPE_INFO(0, callback, IS_CALLABLE, 0) TTL)
ARGUMENTS(arginfo_info, 0, MAY_BE_ARRAY | MAY_BE_FALSE, OPTIONAL(limited, _IS_BOOL, "false"))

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
