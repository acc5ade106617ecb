#include "extension/compatibility.h"
#include "base/arginfo.h"
#include "extension/classes.h"
#include "extension/response.h"
#include "extension/worker_functions.h"
#include <ext/spl/spl_exceptions.h>

static PHP_FUNCTION(fastcgi_finish_request) {
    PARSE_NO_ARGS();
    RETURN_BOOL(finish_response());
}

static PHP_FUNCTION(getallheaders) {
    PARSE_NO_ARGS();
    if (!CURRENT_EXCHANGE) RETURN_EMPTY_ARRAY();
    exchange_list_headers(CURRENT_EXCHANGE, true, return_value);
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

const zend_function_entry compatibility_functions[] = {
    ZEND_FE(fastcgi_finish_request, arginfo_bool)
    ZEND_FALIAS(frankenphp_finish_request, fastcgi_finish_request, arginfo_bool)
    ZEND_FE(getallheaders, arginfo_array)
    ZEND_FALIAS(apache_request_headers, getallheaders, arginfo_array)
    ZEND_FE(frankenphp_handle_request, arginfo_callback)
    ZEND_FE_END
};
// clang-format on
