#include "extension/worker_functions.h"
#include "extension/classes.h"

enum loop_result enter_loop_with(zend_fcall_info_cache *callable, bool is_exclusive) {
    struct handler handler = {.is_exclusive = is_exclusive};
    zend_fcc_dup(&handler.callable, callable);
    enum loop_result result = loop_enter(&handler);
    zend_fcc_dtor(&handler.callable);
    return result;
}

PHP_FUNCTION(oxphp_worker) {
    zend_fcall_info call;
    zend_fcall_info_cache callable;
    PARSE_ARGS("F", &call, &callable);
    bool is_refused = enter_loop_with(&callable, false) == LOOP_REFUSED;
    if (is_refused) php_error_docref(NULL, E_WARNING, NOT_A_WORKER_SCRIPT);
    RETURN_BOOL(!is_refused);
}

PHP_FUNCTION(oxphp_is_worker) {
    PARSE_NO_ARGS();
    RETURN_BOOL(settings_has_worker_script());
}

PHP_FUNCTION(oxphp_worker_id) {
    PARSE_NO_ARGS();
    RETURN_LONG(settings.index);
}

PHP_FUNCTION(oxphp_superglobals_enabled) {
    PARSE_NO_ARGS();
    RETURN_BOOL(settings.superglobals);
}

PHP_FUNCTION(oxphp_server_info) {
    PARSE_NO_ARGS();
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
    add_assoc_bool(return_value, "worker_mode", settings_has_worker_script());
    add_assoc_zval(return_value, "runtime_hooks", &hooks);
}

// `oxphp_sleep()` and `oxphp_usleep()` let other requests run, whichever hooks are enabled.
static void sleep_shared(double seconds) {
    if (seconds > 0) task_sleep(WAIT_SHARED, MIN(MAX(seconds, 0.001), UINT32_MAX) * 1e9);
}

PHP_FUNCTION(oxphp_sleep) {
    double seconds;
    PARSE_ARGS("d", &seconds);
    sleep_shared(seconds);
}

PHP_FUNCTION(oxphp_usleep) {
    zend_long microseconds;
    PARSE_ARGS("l", &microseconds);
    sleep_shared(microseconds / 1e6);
}
