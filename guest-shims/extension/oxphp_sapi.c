// The extension `oxphp_sapi`, and its functions.
#include "extension/extension.h"
#include <ext/standard/head.h>

static bool has_client(void) {
    return CURRENT_EXCHANGE && CURRENT_EXCHANGE->state != EXCHANGE_NO_CLIENT;
}

bool finish_response(void) {
    if (!has_client() || CURRENT_EXCHANGE->state != EXCHANGE_OPEN) return false;
    php_output_end_all();
    php_header();
    return exchange_finish(CURRENT_EXCHANGE);
}

enum loop_result enter_loop_with(zend_fcall_info_cache *callable, bool is_exclusive) {
    struct handler handler = {.is_exclusive = is_exclusive};
    zend_fcc_dup(&handler.callable, callable);
    enum loop_result result = loop_enter(&handler);
    zend_fcc_dtor(&handler.callable);
    return result;
}

static PHP_FUNCTION(oxphp_worker) {
    zend_fcall_info call;
    zend_fcall_info_cache callable;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "F", &call, &callable) == FAILURE) RETURN_THROWS();
    bool is_refused = enter_loop_with(&callable, false) == LOOP_REFUSED;
    if (is_refused) php_error_docref(NULL, E_WARNING, NOT_A_WORKER_SCRIPT);
    RETURN_BOOL(!is_refused);
}

static PHP_FUNCTION(oxphp_is_worker) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_BOOL(settings.worker.is_some);
}

static PHP_FUNCTION(oxphp_worker_id) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_LONG(settings.index);
}

static PHP_FUNCTION(oxphp_superglobals_enabled) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_BOOL(settings.superglobals);
}

static PHP_FUNCTION(oxphp_request_id) {
    ZEND_PARSE_PARAMETERS_NONE();
    if (!has_client()) RETURN_EMPTY_STRING();
    host_string_t id;
    host_http_request_id(&id);
    RETVAL_STRINGL((char *)id.ptr, id.len);
    host_string_free(&id);
}

static PHP_FUNCTION(oxphp_server_info) {
    ZEND_PARSE_PARAMETERS_NONE();
    host_process_hooks_t installed = settings.worker.is_some ? settings.worker.val.hooks : 0;
    zval hooks;
    array_init(&hooks);
    if (installed & HOST_PROCESS_HOOKS_SLEEP) add_next_index_string(&hooks, "sleep");
    if (installed & HOST_PROCESS_HOOKS_STREAMS) add_next_index_string(&hooks, "streams");
    if (installed & HOST_PROCESS_HOOKS_NET) add_next_index_string(&hooks, "net");
    array_init(return_value);
    add_assoc_string(return_value, "version", KRAAL_VERSION);
    add_assoc_long(return_value, "worker_id", settings.index);
    add_assoc_double(return_value, "request_time", sapi_get_request_time());
    add_assoc_bool(return_value, "worker_mode", settings.worker.is_some);
    add_assoc_zval(return_value, "runtime_hooks", &hooks);
}

static PHP_FUNCTION(oxphp_finish_request) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_BOOL(finish_response());
}

static PHP_FUNCTION(oxphp_stream_flush) {
    ZEND_PARSE_PARAMETERS_NONE();
    if (CURRENT_EXCHANGE && CURRENT_EXCHANGE->state != EXCHANGE_OPEN) RETURN_FALSE;
    php_output_flush_all();
    sapi_flush();
    RETURN_TRUE;
}

static bool sets_event_stream(const sapi_header_struct *header) {
    static const char name[] = "Content-Type:", type[] = "text/event-stream";
    if (strncasecmp(header->header, name, sizeof name - 1) != 0) return false;
    const char *value = header->header + sizeof name - 1;
    return strncasecmp(value + strspn(value, " \t"), type, sizeof type - 1) == 0;
}

static PHP_FUNCTION(oxphp_is_streaming) {
    ZEND_PARSE_PARAMETERS_NONE();
    if (!has_client()) RETURN_FALSE;
    for (zend_llist_element *item = SG(sapi_headers).headers.head; item; item = item->next) {
        if (sets_event_stream((sapi_header_struct *)item->data)) RETURN_TRUE;
    }
    RETURN_BOOL(CURRENT_EXCHANGE->flushed);
}

// These two let other requests run whatever the hooks are.
static void sleep_shared(double seconds) {
    if (seconds > 0) task_sleep(WAIT_SHARED, MIN(MAX(seconds, 0.001), UINT32_MAX) * 1e9);
}

static PHP_FUNCTION(oxphp_sleep) {
    double seconds;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "d", &seconds) == FAILURE) RETURN_THROWS();
    sleep_shared(seconds);
}

static PHP_FUNCTION(oxphp_usleep) {
    zend_long microseconds;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "l", &microseconds) == FAILURE) RETURN_THROWS();
    sleep_shared(microseconds / 1e6);
}

// clang-format off
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(takes_handler, 0, 1, _IS_BOOL, 0)
    ZEND_ARG_TYPE_INFO(0, handler, IS_CALLABLE, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(takes_seconds, 0, 1, IS_VOID, 0)
    ZEND_ARG_TYPE_INFO(0, seconds, IS_DOUBLE, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(takes_microseconds, 0, 1, IS_VOID, 0)
    ZEND_ARG_TYPE_INFO(0, microseconds, IS_LONG, 0)
ZEND_END_ARG_INFO()

static const zend_function_entry functions[] = {
    ZEND_FE(oxphp_worker, takes_handler)
    ZEND_FE(oxphp_is_worker, gives_bool)
    ZEND_FE(oxphp_worker_id, gives_int)
    ZEND_FE(oxphp_superglobals_enabled, gives_bool)
    ZEND_FE(oxphp_request_id, gives_string)
    ZEND_FE(oxphp_server_info, gives_array)
    ZEND_FE(oxphp_finish_request, gives_bool)
    ZEND_FE(oxphp_stream_flush, gives_bool)
    ZEND_FE(oxphp_is_streaming, gives_bool)
    ZEND_FE(oxphp_sleep, takes_seconds)
    ZEND_FE(oxphp_usleep, takes_microseconds)
    ZEND_FE_END
};

static const zend_module_dep dependencies[] = {
    ZEND_MOD_REQUIRED("spl")
    ZEND_MOD_REQUIRED("mysqli")
    ZEND_MOD_REQUIRED("pdo_mysql")
    ZEND_MOD_REQUIRED("redis")
    ZEND_MOD_REQUIRED("curl")
    ZEND_MOD_END
};
// clang-format on

static zend_result start_module(int, int) {
    worker_class_register();
    return SUCCESS;
}

static zend_result end_script(int, int) {
    worker_class_forget_instance();
    return SUCCESS;
}

zend_module_entry oxphp_sapi_module_entry = {
    STANDARD_MODULE_HEADER_EX,
    .deps = dependencies,
    .name = "oxphp_sapi",
    .functions = functions,
    .module_startup_func = start_module,
    .request_shutdown_func = end_script,
    .version = KRAAL_VERSION,
    .build_id = ZEND_MODULE_BUILD_ID,
};
