// Passes `opcache_invalidate` and `opcache_reset` on to the tenant's other instances, as if they had one opcache.
#include "libc/errors.h"
#include "sapi/sapi.h"
#include <ext/opcache/ZendAccelerator.h>

static zif_handler invalidate_own, reset_own;

static ZEND_NAMED_FUNCTION(invalidate_everywhere) {
    invalidate_own(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    if (EG(exception) || Z_TYPE_P(return_value) != IS_TRUE) return;
    zend_string *given = Z_STR_P(ZEND_CALL_ARG(execute_data, 1)), *resolved = zend_resolve_path(given);
    host_scripts_announce(TEXT(ZSTR_VAL(resolved ? resolved : given)));
    if (resolved) zend_string_release(resolved);
}

// PHP's own waits for the script to end, which a worker's never does.
static ZEND_NAMED_FUNCTION(reset_everywhere) {
    if (settings.worker.is_some && ZEND_NUM_ARGS() == 0 && !*ZCG(accel_directives).restrict_api) {
        RETVAL_BOOL(ZCG(accelerator_enabled));
    } else {
        reset_own(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    }
    // A command has no opcache of its own.
    if (Z_TYPE_P(return_value) == IS_TRUE || !is_serving) host_scripts_announce(TEXT(""));
}

static zif_handler replace(const char *name, zif_handler handler) {
    zend_internal_function *function = zend_hash_str_find_ptr(CG(function_table), name, strlen(name));
    zif_handler own = function ? function->handler : NULL;
    if (function) function->handler = handler;
    return own;
}

void opcache_install(void) {
    invalidate_own = replace("opcache_invalidate", invalidate_everywhere);
    reset_own = replace("opcache_reset", reset_everywhere);
}

static void invalidate_all(void) {
    for (uint32_t i = 0; i < ZCSG(hash).num_entries; i++) {
        zend_accel_hash_entry *entry = &ZCSG(hash).hash_entries[i];
        if (!entry->indirect) zend_accel_invalidate(entry->key, true);
    }
}

void opcache_catch_up(void) {
    if (!ZCG(accelerator_enabled)) return;
    host_scripts_list_bytes_t changes;
    host_scripts_changes(&changes);
    if (changes.len > 0) realpath_cache_clean();
    for (size_t i = 0; i < changes.len; i++) {
        zend_string *path = zend_string_init((char *)changes.ptr[i].ptr, changes.ptr[i].len, false);
        ZSTR_LEN(path) > 0 ? (void)zend_accel_invalidate(path, true) : invalidate_all();
        zend_string_release(path);
    }
    host_scripts_list_bytes_free(&changes);
}
