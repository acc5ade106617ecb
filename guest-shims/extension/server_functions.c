// Functions of PHP-FPM and FrankenPHP that applications look for.
#include "extension/extension.h"

static PHP_FUNCTION(fastcgi_finish_request) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_BOOL(finish_response());
}

// `HTTP_X_REAL_IP` becomes `X-Real-Ip`, as under PHP-FPM.
static PHP_FUNCTION(getallheaders) {
    ZEND_PARSE_PARAMETERS_NONE();
    array_init(return_value);
    for (char *name = NULL, *value; CURRENT_EXCHANGE && exchange_next_variable(CURRENT_EXCHANGE, &name, &value);) {
        bool has_prefix = strncmp(name, "HTTP_", 5) == 0;
        if (!has_prefix && strncmp(name, "CONTENT_", 8) != 0) continue;
        char *header = estrdup(has_prefix ? name + 5 : name);
        for (char *letter = header; *letter; letter++) {
            bool starts_word = letter == header || letter[-1] == '-';
            *letter = *letter == '_' ? '-' : starts_word ? *letter : zend_tolower_ascii(*letter);
        }
        add_assoc_string(return_value, header, value);
        efree(header);
    }
}

static PHP_FUNCTION(frankenphp_handle_request) {
    zend_fcall_info call;
    zend_fcall_info_cache callable;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "F", &call, &callable) == FAILURE) RETURN_THROWS();
    enum loop_result result = enter_loop_with(&callable, true);
    if (result == LOOP_REFUSED) zend_throw_exception(spl_ce_RuntimeException, NOT_A_WORKER_SCRIPT, 0);
    if (result == LOOP_EXITED) zend_throw_unwind_exit();
    RETURN_BOOL(result == LOOP_SERVED);
}

// clang-format off
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(takes_callback, 0, 1, _IS_BOOL, 0)
    ZEND_ARG_TYPE_INFO(0, callback, IS_CALLABLE, 0)
ZEND_END_ARG_INFO()

const zend_function_entry server_functions[] = {
    ZEND_FE(fastcgi_finish_request, gives_bool)
    ZEND_FALIAS(frankenphp_finish_request, fastcgi_finish_request, gives_bool)
    ZEND_FE(getallheaders, gives_array)
    ZEND_FALIAS(apache_request_headers, getallheaders, gives_array)
    ZEND_FE(frankenphp_handle_request, takes_callback)
    ZEND_FE_END
};
// clang-format on
