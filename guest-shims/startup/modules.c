#include "startup/modules.h"
#include "apcu/module.h"
#include "base/settings.h"
#include "extension/module.h"
#include "extension/page_cache.h"
#include "programs/pcntl.h"
#include "programs/spawn.h"
#include "sapi/gettext.h"
#include "sapi/opcache.h"
#include "sapi/time_limit.h"
#include "startup/ini_defaults.h"
#include <php_main.h>
#include <zend_extensions.h>
#include <zend_ini_scanner.h>

extern zend_extension zend_extension_entry; // opcache's.

// The modules of `php-wasm-build/src/extensions.rs`.
extern zend_module_entry bz2_module_entry;
extern zend_module_entry curl_module_entry;
extern zend_module_entry gd_module_entry;
extern zend_module_entry gmp_module_entry;
extern zend_module_entry igbinary_module_entry;
extern zend_module_entry imagick_module_entry;
extern zend_module_entry ldap_module_entry;
extern zend_module_entry redis_module_entry;
extern zend_module_entry xsl_module_entry;
extern zend_module_entry zip_module_entry;

// clang-format off
static zend_module_entry *const modules[] = {
    &bz2_module_entry,
    &curl_module_entry,
    &gd_module_entry,
    &php_gettext_module_entry,
    &gmp_module_entry,
    &igbinary_module_entry,
    &imagick_module_entry,
    &ldap_module_entry,
    &redis_module_entry,
    &xsl_module_entry,
    &zip_module_entry,
    &oxphp_sapi_module_entry,
    &apcu_module_entry,
};
// clang-format on

// Sets `PHP_BINARY`, which PHP has left empty because it found no executable file.
static void name_binary(void) {
    PG(php_binary) = strdup(PHP_BINARY_PATH);
    ZVAL_INTERNED_STR(zend_get_constant_str(ZEND_STRL("PHP_BINARY")),
                      zend_string_init_interned(ZEND_STRL(PHP_BINARY_PATH), true));
}

static int register_extensions(void) {
    name_binary();
    gettext_install();
    if (is_serving) opcache_fit_settings();
    if (is_serving) opcache_report_misses();
    zend_register_extension(&zend_extension_entry, NULL);
    if (php_register_internal_extensions() != SUCCESS) return FAILURE;
    return php_register_extensions(modules, sizeof modules / sizeof *modules);
}

static void store_constant_expression(zval *, zval *value, zval *, int, void *result) {
    if (value) *(zend_long *)result = ZEND_ATOL(Z_STRVAL_P(value));
}

// Values are literal, but `error_reporting` is always written with constants.
zend_string *ini_value(host_string_t name, host_string_t value) {
    if (zend_binary_strcmp((char *)name.ptr, name.len, ZEND_STRL("error_reporting")) != 0) {
        return zend_string_init((char *)value.ptr, value.len, true);
    }
    char text[256];
    zend_long level = E_ALL;
    snprintf(text, sizeof text, "level=%.*s\n", (int)value.len, value.ptr);
    zend_parse_ini_string(text, true, ZEND_INI_SCANNER_NORMAL, store_constant_expression, &level);
    return zend_string_init(text, snprintf(text, sizeof text, ZEND_LONG_FMT, level), true);
}

static void add_ini_defaults(HashTable *configuration) {
    ini_defaults_add(configuration);
    for (size_t i = 0; i < settings.ini.len; i++) {
        host_string_t name = settings.ini.ptr[i].f0;
        zval value;
        ZVAL_NEW_STR(&value, ini_value(name, settings.ini.ptr[i].f1));
        zend_hash_str_update(configuration, (char *)name.ptr, name.len, &value);
    }
}

zend_result modules_start(sapi_module_struct *sapi) {
    php_register_internal_extensions_func = register_extensions;
    sapi->ini_defaults = add_ini_defaults;
    if (php_module_startup(sapi, is_serving ? NULL : pcntl_module()) != SUCCESS) return FAILURE;
    opcache_install();
    page_cache_watch_for_wordpress();
    time_limit_install();
    return SUCCESS;
}
