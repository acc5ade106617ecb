#include "extension/compatibility.h"
#include "base/arginfo.h"
#include "base/errors.h"
#include "extension/classes.h"
#include "extension/response.h"
#include "extension/worker_functions.h"
#include <ext/json/php_json.h>
#include <ext/spl/spl_exceptions.h>
#include <zend_smart_str.h>

// FrankenPHP's levels. Any number is a level, and counts as the highest of these that it reaches.
enum { LEVEL_DEBUG = -4, LEVEL_INFO = 0, LEVEL_WARN = 4, LEVEL_ERROR = 8 };

void compatibility_register_constants(int module_number) {
    REGISTER_LONG_CONSTANT("FRANKENPHP_LOG_LEVEL_DEBUG", LEVEL_DEBUG, CONST_PERSISTENT);
    REGISTER_LONG_CONSTANT("FRANKENPHP_LOG_LEVEL_INFO", LEVEL_INFO, CONST_PERSISTENT);
    REGISTER_LONG_CONSTANT("FRANKENPHP_LOG_LEVEL_WARN", LEVEL_WARN, CONST_PERSISTENT);
    REGISTER_LONG_CONSTANT("FRANKENPHP_LOG_LEVEL_ERROR", LEVEL_ERROR, CONST_PERSISTENT);
}

static PHP_FUNCTION(fastcgi_finish_request) {
    PARSE_NO_ARGS();
    RETURN_BOOL(finish_response());
}

static PHP_FUNCTION(getallheaders) {
    PARSE_NO_ARGS();
    if (!CURRENT_EXCHANGE) RETURN_EMPTY_ARRAY();
    exchange_list_headers(CURRENT_EXCHANGE, true, return_value);
}

// Of several headers with one name, the last is listed.
static PHP_FUNCTION(apache_response_headers) {
    PARSE_NO_ARGS();
    array_init(return_value);
    for (zend_llist_element *item = SG(sapi_headers).headers.head; item; item = item->next) {
        const char *line = ((sapi_header_struct *)item->data)->header, *colon = strchr(line, ':');
        size_t length = colon ? colon - line : 0;
        while (length > 0 && strchr(" \t", line[length - 1])) length--;
        if (length > 0) add_assoc_string_ex(return_value, line, length, colon + 1 + strspn(colon + 1, " \t"));
    }
}

// The server cannot send an informational response such as 103, so that fails. Its headers stay for the final response.
static PHP_FUNCTION(headers_send) {
    zend_long status = 200;
    PARSE_ARGS("|l", &status);
    if (status < 100 || status > 999) return zend_argument_value_error(1, "must be between 100 and 999");
    if (status < 200) RETURN_LONG(SAPI_HEADER_SEND_FAILED);
    if (!SG(headers_sent)) sapi_header_op(SAPI_HEADER_SET_STATUS, (void *)(intptr_t)status);
    RETURN_LONG(sapi_send_headers());
}

// The context follows the message as JSON, so that its keys cannot pose as the server's own fields.
static PHP_FUNCTION(frankenphp_log) {
    zend_string *message;
    zend_long level = LEVEL_INFO;
    zval *context = NULL;
    PARSE_ARGS("S|la", &message, &level, &context);
    smart_str line = {0};
    smart_str_append(&line, message);
    if (context && zend_array_count(Z_ARRVAL_P(context)) > 0) {
        php_json_error_code scripts_error = JSON_G(error_code);
        smart_str_appendc(&line, ' ');
        php_json_encode_ex(&line, context,
                           PHP_JSON_PARTIAL_OUTPUT_ON_ERROR | PHP_JSON_INVALID_UTF8_SUBSTITUTE |
                               PHP_JSON_UNESCAPED_SLASHES | PHP_JSON_UNESCAPED_UNICODE,
                           PHP_JSON_PARSER_DEFAULT_DEPTH);
        JSON_G(error_code) = scripts_error;
    }
    host_process_log(level >= LEVEL_ERROR  ? HOST_PROCESS_LEVEL_ERROR
                     : level >= LEVEL_WARN ? HOST_PROCESS_LEVEL_WARNING
                                           : HOST_PROCESS_LEVEL_INFO,
                     BYTES(ZSTR_VAL(line.s), ZSTR_LEN(line.s)));
    smart_str_free(&line);
}

static PHP_FUNCTION(frankenphp_handle_request) {
    zend_fcall_info call;
    zend_fcall_info_cache callable;
    PARSE_ARGS("F", &call, &callable);
    enum loop_result result = enter_loop_with(&callable, true);
    if (result == LOOP_REFUSED) zend_throw_exception(spl_ce_RuntimeException, NOT_A_WORKER_SCRIPT, 0);
    if (result == LOOP_EXITED) zend_throw_unwind_exit();
    RETURN_BOOL(result == LOOP_SERVED);
}

// clang-format off
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(arginfo_callback, 0, 1, _IS_BOOL, 0)
    ZEND_ARG_TYPE_INFO(0, callback, IS_CALLABLE, 0)
ZEND_END_ARG_INFO()

ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(arginfo_status, 0, 0, IS_LONG, 0)
    ZEND_ARG_TYPE_INFO_WITH_DEFAULT_VALUE(0, status, IS_LONG, 0, "200")
ZEND_END_ARG_INFO()

ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(arginfo_log, 0, 1, IS_VOID, 0)
    ZEND_ARG_TYPE_INFO(0, message, IS_STRING, 0)
    ZEND_ARG_TYPE_INFO_WITH_DEFAULT_VALUE(0, level, IS_LONG, 0, "0")
    ZEND_ARG_TYPE_INFO_WITH_DEFAULT_VALUE(0, context, IS_ARRAY, 0, "[]")
ZEND_END_ARG_INFO()

const zend_function_entry compatibility_functions[] = {
    ZEND_FE(fastcgi_finish_request, arginfo_bool)
    ZEND_FALIAS(frankenphp_finish_request, fastcgi_finish_request, arginfo_bool)
    ZEND_FE(getallheaders, arginfo_array)
    ZEND_FALIAS(apache_request_headers, getallheaders, arginfo_array)
    ZEND_FALIAS(frankenphp_request_headers, getallheaders, arginfo_array)
    ZEND_FE(apache_response_headers, arginfo_array)
    ZEND_FALIAS(frankenphp_response_headers, apache_response_headers, arginfo_array)
    ZEND_FE(headers_send, arginfo_status)
    ZEND_FE(frankenphp_log, arginfo_log)
    ZEND_FE(frankenphp_handle_request, arginfo_callback)
    ZEND_FE_END
};
// clang-format on
