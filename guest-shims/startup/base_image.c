#include "startup/base_image.h"
#include "base/settings.h"
#include "startup/modules.h"
#include "startup/server.h"
#include <ext/opcache/ZendAccelerator.h>
#include <ext/opcache/zend_shared_alloc.h>
#include <php_ini.h>

extern char **environ;

// An upper bound on what the modules allocate with `malloc` as they start.
enum { START_UP_HEAP = 6 << 20 };

#define IS_AMONG(text, list) is_among(text, list, sizeof list / sizeof *list)

// The system-only directives that are read each time they are used, and so can still be changed after start-up.
static const char *const read_when_used[] = {
    "allow_url_fopen",
    "disable_functions",
    "enable_dl",
    "expose_php",
    "file_uploads",
    "realpath_cache_size",
    "realpath_cache_ttl",
    "sendmail_path",
    "sys_temp_dir",
    "upload_tmp_dir",
    "opcache.enable_cli",
    "opcache.memory_consumption",
    "pdo_mysql.default_socket",
    "user_ini.cache_ttl",
    "user_ini.filename",
};

// The directives that are not system-only, but are read as the modules start.
static const char *const read_at_start[] = {"auto_globals_jit", "extension", "open_basedir", "zend_extension"};

// Environment variables with these prefixes, and these files, are also read as the modules start.
static const char *const variables_read_at_start[] = {"OPENSSL_", "PHPRC=", "PHP_INI_SCAN_DIR=", "SSLEAY_",
                                                      "USE_ZEND_"};
static const char *const files_read_at_start[] = {PHP_CONFIG_FILE_PATH, "/etc/ssl/openssl.cnf"};

static bool is_among(host_string_t name, const char *const *list, size_t count) {
    while (count > 0 && zend_binary_strcmp((char *)name.ptr, name.len, list[count - 1], strlen(list[count - 1])))
        count--;
    return count > 0;
}

static zend_ini_entry *directive(host_string_t name) {
    return zend_hash_str_find_ptr(EG(ini_directives), (char *)name.ptr, name.len);
}

bool base_image_prepare(void) {
    // An image extends to its last used page. Growing the heap first puts opcache's mostly unused arena at the end.
    void *volatile room = malloc(START_UP_HEAP);
    free(room);
    return server_start();
}

// Whether the tenant has a setting that only takes effect if it is known before the modules start.
static bool needs_fresh_start(void) {
    if (settings.lacks_shared_state) return true;
    for (size_t i = 0; i < settings.ini.len; i++) {
        host_string_t name = settings.ini.ptr[i].f0;
        bool is_system_only = directive(name) && directive(name)->modifiable == ZEND_INI_SYSTEM;
        if (is_system_only ? !IS_AMONG(name, read_when_used) : IS_AMONG(name, read_at_start)) return true;
    }
    for (char **variable = environ; variable && *variable; variable++) {
        for (size_t i = 0; i < sizeof variables_read_at_start / sizeof *variables_read_at_start; i++) {
            if (strncmp(*variable, variables_read_at_start[i], strlen(variables_read_at_start[i])) == 0) return true;
        }
    }
    return access(files_read_at_start[0], F_OK) == 0 || access(files_read_at_start[1], F_OK) == 0;
}

static void set_directive(host_string_t name, zend_string *value) {
    zval configured;
    ZVAL_STR_COPY(&configured, value);
    zend_hash_str_update(php_ini_get_configuration_hash(), (char *)name.ptr, name.len, &configured);
    zend_ini_entry *entry = directive(name);
    if (entry && (!entry->on_modify || entry->on_modify(entry, value, entry->mh_arg1, entry->mh_arg2, entry->mh_arg3,
                                                        ZEND_INI_STAGE_STARTUP) == SUCCESS)) {
        entry->value = value;
    }
}

// Resizes opcache's arena to the tenant's setting. The arena can shrink, down to what it holds, but cannot grow.
static bool fit_arena(void) {
    zend_shared_segment *arena = ZSMMG(shared_segments)[0];
    zend_long wanted = ZCG(accel_directives).memory_consumption;
    if (wanted > arena->size || wanted < arena->pos) return false;
    ZSMMG(shared_free) -= arena->size - wanted;
    ZSMMG(shared_memory_state).shared_free -= arena->size - wanted;
    arena->size = arena->end = wanted;
    return true;
}

bool base_image_adopt_settings(void) {
    if (needs_fresh_start()) return false;
    // Restart PHP's allocator. It sees that the process id has changed, and draws a new random key.
    virtual_cwd_deactivate();
    shutdown_memory_manager(true, false);
    virtual_cwd_activate();
    zend_call_stack_init();
    for (size_t i = 0; i < settings.ini.len; i++) {
        set_directive(settings.ini.ptr[i].f0, ini_value(settings.ini.ptr[i].f0, settings.ini.ptr[i].f1));
    }
    zend_disable_functions(INI_STR("disable_functions"));
    return fit_arena();
}
