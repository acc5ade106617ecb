#include "sapi/opcache.h"
#include "base/errors.h"
#include "base/settings.h"
#include <php.h>

#include <ext/opcache/ZendAccelerator.h>
#include <ext/opcache/zend_shared_alloc.h>
#include <php_ini.h>
#include <php_main.h>
#include <pwd.h>
#include <zend_exceptions.h>

static zif_handler invalidate_own, reset_own;

// opcache is off on the command line, so its functions return false there. The servers' instances must still be told.
static bool should_announce(const zval *result) {
    return !EG(exception) && (Z_TYPE_P(result) == IS_TRUE || !is_serving);
}

static ZEND_NAMED_FUNCTION(invalidate_everywhere) {
    invalidate_own(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    if (!should_announce(return_value)) return;
    zend_string *given = Z_STR_P(ZEND_CALL_ARG(execute_data, 1)), *resolved = zend_resolve_path(given);
    host_scripts_announce(TEXT(ZSTR_VAL(resolved ? resolved : given)));
    if (resolved) zend_string_release(resolved);
}

// PHP's own reset takes effect when the script ends, which a worker script never does.
static ZEND_NAMED_FUNCTION(reset_everywhere) {
    if (settings.worker.is_some && ZEND_NUM_ARGS() == 0 && !*ZCG(accel_directives).restrict_api) {
        RETVAL_BOOL(ZCG(accelerator_enabled));
    } else {
        reset_own(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    }
    if (should_announce(return_value)) host_scripts_announce(TEXT(""));
}

static zif_handler replace(const char *name, zif_handler handler) {
    zend_internal_function *function = zend_hash_str_find_ptr(CG(function_table), name, strlen(name));
    zif_handler own = function ? function->handler : NULL;
    if (function) function->handler = handler;
    return own;
}

// In MiB. An instance has only 4 GiB of address space, and no application has this much compiled code.
enum { MAX_ARENA = 1024, MAX_INTERNED_STRINGS = MAX_ARENA / 4, MIN_FOR_SCRIPTS = 8 };

// opcache's own limit on files, and an upper bound on the size of an entry in its table.
enum { MAX_FILES = 1000000, BYTES_PER_FILE = 64 };

static zend_long configured(const char *name, zend_long preset) {
    char *text;
    return cfg_get_string(name, &text) == SUCCESS ? ZEND_ATOL(text) : preset;
}

static void configure(const char *name, const char *text) {
    zval value;
    ZVAL_NEW_STR(&value, zend_string_init(text, strlen(text), true));
    zend_hash_str_update(php_ini_get_configuration_hash(), name, strlen(name), &value);
}

// Clamps a configured directive to a range, and returns its resulting value.
static zend_long clamp_directive(const char *name, zend_long preset, zend_long least, zend_long most) {
    zend_long wanted = configured(name, preset), fitted = MIN(MAX(wanted, least), most);
    if (fitted == wanted) return wanted;
    char text[MAX_LENGTH_OF_LONG];
    snprintf(text, sizeof text, ZEND_LONG_FMT, fitted);
    configure(name, text);
    return fitted;
}

void opcache_fit_settings(void) {
    zend_long strings = clamp_directive("opcache.interned_strings_buffer", 8, 0, MAX_INTERNED_STRINGS);
    zend_long files = clamp_directive("opcache.max_accelerated_files", 10000, 0, MAX_FILES);
    zend_long needed = strings + (files * BYTES_PER_FILE >> 20) + MIN_FOR_SCRIPTS;
    clamp_directive("opcache.memory_consumption", 128, needed, MAX_ARENA);
    // There is no file cache, and no other user to preload as.
    zend_hash_str_del(php_ini_get_configuration_hash(), ZEND_STRL("opcache.file_cache_only"));
    const struct passwd *user = geteuid() == 0 ? getpwuid(0) : NULL;
    if (user && cfg_get_entry(ZEND_STRL("opcache.preload"))) configure("opcache.preload_user", user->pw_name);
}

void opcache_install(void) {
    invalidate_own = replace("opcache_invalidate", invalidate_everywhere);
    reset_own = replace("opcache_reset", reset_everywhere);
}

static void invalidate_all(void) {
    for (uint32_t i = 0; i < ZCSG(hash).num_entries; i++) {
        zend_accel_hash_entry *entry = &ZCSG(hash).hash_entries[i];
        if (!(entry->data & ZEND_ACCEL_HASH_INDIRECT)) zend_accel_invalidate(entry->key, true);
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

static typeof(zend_compile_file) compile_file_inner;

// Whether precompiling the file would give the same script. A `.user.ini` or a custom stream wrapper can change the
// result.
static bool is_reusable(const char *path) {
    const HashTable *modified = EG(modified_ini_directives);
    return php_stream_locate_url_wrapper(path, NULL, 0) == &php_plain_files_wrapper &&
           !(modified && (zend_hash_str_exists(modified, ZEND_STRL("short_open_tag")) ||
                          zend_hash_str_exists(modified, ZEND_STRL("zend.multibyte"))));
}

static zend_op_array *compile_and_report(zend_file_handle *file, int type) {
    zend_op_array *script = compile_file_inner(file, type);
    const char *path = script ? ZSTR_VAL(script->filename) : NULL;
    if (path) host_scripts_compiled(TEXT(path), is_reusable(path));
    return script;
}

void opcache_report_misses(void) {
    compile_file_inner = zend_compile_file;
    zend_compile_file = compile_and_report;
}

host_types_bytes_t opcache_arena(void) {
    if (!smm_shared_globals) return (host_types_bytes_t){0};
    return (host_types_bytes_t){ZSMMG(shared_segments)[0]->p, ZSMMG(shared_segments)[0]->size};
}

// Each script gets a request of its own, since two may declare the same function. An eighth of the arena is left free
// for scripts that are compiled later.
void opcache_precompile(host_types_bytes_t path) {
    if (!smm_shared_globals || zend_shared_alloc_get_free_memory() < opcache_arena().len / 8) return;
    char *name = settings_text(path);
    zend_call_stack_init();
    zend_first_try {
        if (php_request_startup() != SUCCESS) abort();
        EG(error_reporting) = 0;
        zend_file_handle file;
        zend_stream_init_filename(&file, name);
        zend_op_array *script = zend_compile_file(&file, ZEND_INCLUDE);
        if (script) destroy_op_array(script);
        zend_destroy_file_handle(&file);
        zend_clear_exception();
    }
    zend_end_try();
    php_request_shutdown(NULL);
    free(name);
}
