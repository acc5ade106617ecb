#include "startup/ini_defaults.h"
#include "base/settings.h"
#include <SAPI.h>

struct directive {
    const char *name, *value;
};

static_assert((E_ALL & ~E_DEPRECATED) == 22527);

static const struct directive everywhere[] = {
    {"display_errors", "0"},
    {"display_startup_errors", "0"},
    {"enable_dl", "0"},
    {"error_reporting", "22527"},
    {"log_errors", "1"},
    {"request_order", "GP"},
    {"zend.assertions", "-1"},
    {"zend.exception_ignore_args", "1"},
    {"zend.exception_string_param_max_len", "0"},
    {},
};

static const struct directive when_serving[] = {
    {"expose_php", "0"},
    {"output_buffering", "4096"},
    {"register_argc_argv", "0"},
    {},
};

static const struct directive on_command_line[] = {{"memory_limit", "-1"}, {}};

static void add(HashTable *configuration, const struct directive *directive) {
    for (; directive->name; directive++) {
        zval value;
        ZVAL_NEW_STR(&value, zend_string_init(directive->value, strlen(directive->value), true));
        zend_hash_str_update(configuration, directive->name, strlen(directive->name), &value);
    }
}

void ini_defaults_add(HashTable *configuration) {
    if (sapi_module.php_ini_ignore) return;
    add(configuration, everywhere);
    add(configuration, is_serving ? when_serving : on_command_line);
}
