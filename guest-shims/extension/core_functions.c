// OxPHP's functions about the worker and the response.
#include "extension/extension.h"
#include <ext/standard/head.h>

static bool has_client(void) {
    return CURRENT_EXCHANGE && exchange_has_client(CURRENT_EXCHANGE);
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

PHP_FUNCTION(oxphp_worker) {
    zend_fcall_info call;
    zend_fcall_info_cache callable;
    TAKE("F", &call, &callable);
    bool is_refused = enter_loop_with(&callable, false) == LOOP_REFUSED;
    if (is_refused) php_error_docref(NULL, E_WARNING, NOT_A_WORKER_SCRIPT);
    RETURN_BOOL(!is_refused);
}

PHP_FUNCTION(oxphp_is_worker) {
    TAKE_NOTHING();
    RETURN_BOOL(settings_have_worker_script());
}

PHP_FUNCTION(oxphp_worker_id) {
    TAKE_NOTHING();
    RETURN_LONG(settings.index);
}

PHP_FUNCTION(oxphp_superglobals_enabled) {
    TAKE_NOTHING();
    RETURN_BOOL(settings.superglobals);
}

zend_string *current_request_id(void) {
    if (!has_client()) return ZSTR_EMPTY_ALLOC();
    host_string_t id;
    host_http_request_id(&id);
    zend_string *text = zend_string_init((char *)id.ptr, id.len, false);
    host_string_free(&id);
    return text;
}

PHP_FUNCTION(oxphp_request_id) {
    TAKE_NOTHING();
    RETURN_STR(current_request_id());
}

PHP_FUNCTION(oxphp_server_info) {
    TAKE_NOTHING();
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
    add_assoc_bool(return_value, "worker_mode", settings_have_worker_script());
    add_assoc_zval(return_value, "runtime_hooks", &hooks);
}

PHP_FUNCTION(oxphp_finish_request) {
    TAKE_NOTHING();
    RETURN_BOOL(finish_response());
}

PHP_FUNCTION(oxphp_stream_flush) {
    TAKE_NOTHING();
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

PHP_FUNCTION(oxphp_is_streaming) {
    TAKE_NOTHING();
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

PHP_FUNCTION(oxphp_sleep) {
    double seconds;
    TAKE("d", &seconds);
    sleep_shared(seconds);
}

PHP_FUNCTION(oxphp_usleep) {
    zend_long microseconds;
    TAKE("l", &microseconds);
    sleep_shared(microseconds / 1e6);
}
