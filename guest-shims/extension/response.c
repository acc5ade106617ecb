#include "extension/response.h"
#include "extension/classes.h"
#include "sapi/exchange.h"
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

zend_string *current_request_id(void) {
    if (!has_client()) return ZSTR_EMPTY_ALLOC();
    host_string_t id;
    host_http_request_id(&id);
    zend_string *text = zend_string_init((char *)id.ptr, id.len, false);
    host_string_free(&id);
    return text;
}

PHP_FUNCTION(oxphp_request_id) {
    PARSE_NO_ARGS();
    RETURN_STR(current_request_id());
}

PHP_FUNCTION(oxphp_finish_request) {
    PARSE_NO_ARGS();
    RETURN_BOOL(finish_response());
}

PHP_FUNCTION(oxphp_stream_flush) {
    PARSE_NO_ARGS();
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
    PARSE_NO_ARGS();
    if (!has_client()) RETURN_FALSE;
    for (zend_llist_element *item = SG(sapi_headers).headers.head; item; item = item->next) {
        if (sets_event_stream((sapi_header_struct *)item->data)) RETURN_TRUE;
    }
    RETURN_BOOL(CURRENT_EXCHANGE->flushed);
}
