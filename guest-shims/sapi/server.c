#include "sapi/server.h"
#include "base/errors.h"
#include "sapi/exchange.h"
#include "sapi/ini_sections.h"
#include "sapi/output_buffer.h"
#include "sapi/user_ini.h"
#include <php_main.h>
#include <php_variables.h>
#include <syslog.h>

// Above the host's limit on headers, but below the size that would trap. So the host rejects them, and logs the reason.
enum { MAX_HEADER_BYTES = 1 << 20 };

static size_t write_output(const char *data, size_t length) {
    if (CURRENT_EXCHANGE) exchange_write(CURRENT_EXCHANGE, data, length);
    return length;
}

static int activate(void) {
    ini_sections_activate();
    return user_ini_activate();
}

static void flush_output(void *exchange) {
    output_buffer_drain();
    if (exchange) exchange_flush(exchange);
}

static int send_headers(sapi_headers_struct *headers) {
    if (!CURRENT_EXCHANGE || CURRENT_EXCHANGE->state != EXCHANGE_OPEN) return SAPI_HEADER_SENT_SUCCESSFULLY;
    host_http_list_bytes_t lines = {safe_emalloc(zend_llist_count(&headers->headers), sizeof *lines.ptr, 0), 0};
    size_t size = 0;
    for (zend_llist_element *item = headers->headers.head; item && size < MAX_HEADER_BYTES; item = item->next) {
        sapi_header_struct *header = (sapi_header_struct *)item->data;
        lines.ptr[lines.len] = *BYTES(header->header, header->header_len);
        size += lines.ptr[lines.len++].len + sizeof *lines.ptr;
    }
    int status = headers->http_response_code;
    host_http_respond(status >= 0 && status <= UINT16_MAX ? status : 0, &lines);
    efree(lines.ptr);
    return SAPI_HEADER_SENT_SUCCESSFULLY;
}

static size_t read_body(char *buffer, size_t capacity) {
    return exchange_read(CURRENT_EXCHANGE, buffer, capacity);
}

static char *get_variable(const char *name, size_t) {
    return CURRENT_EXCHANGE ? exchange_variable(CURRENT_EXCHANGE, name) : NULL;
}

static char *read_cookies(void) {
    return exchange_variable(CURRENT_EXCHANGE, "HTTP_COOKIE");
}

static void register_variables(zval *server) {
    if (!settings.superglobals || !CURRENT_EXCHANGE) return;
    php_import_environment_variables(server);
    for (char *name = NULL, *value; exchange_next_variable(CURRENT_EXCHANGE, &name, &value);) {
        // The filter keeps a raw copy for `filter_input`, and registers the variable itself.
        size_t length = strlen(value);
        char *filtered = value;
        if (sapi_module.input_filter(PARSE_SERVER, name, &filtered, length, &length)) {
            php_register_variable_safe(name, filtered, length, server);
        }
    }
}

// `report_error` has already reported the messages of level LOG_ERR, with their file and line.
static void log_message(const char *message, int priority) {
    if (priority != LOG_ERR) syslog(priority, "%s", message);
}

static const char *name_of(int type) {
    switch (type & E_ALL) {
    case E_PARSE:
        return "E_PARSE";
    case E_CORE_ERROR:
        return "E_CORE_ERROR";
    case E_COMPILE_ERROR:
        return "E_COMPILE_ERROR";
    case E_USER_ERROR:
        return "E_USER_ERROR";
    case E_RECOVERABLE_ERROR:
        return "E_RECOVERABLE_ERROR";
    default:
        return "E_ERROR";
    }
}

static typeof(zend_error_cb) php_error_callback;

// Reports each fatal error to the host, so that the operator sees it wherever the tenant has sent PHP's log.
static void report_error(int type, zend_string *file, uint32_t line, zend_string *message) {
    if (type & E_FATAL_ERRORS) {
        host_string_t kind;
        host_string_set(&kind, name_of(type));
        host_process_fatal_error(&kind, BYTES(ZSTR_VAL(message), ZSTR_LEN(message)),
                                 TEXT(file ? ZSTR_VAL(file) : "Unknown"), line);
    }
    php_error_callback(type, file, line, message);
}

sapi_module_struct server_sapi = {
    .name = "kraal",
    .pretty_name = "Kraal",
    .shutdown = php_module_shutdown_wrapper,
    .activate = activate,
    .ub_write = write_output,
    .flush = flush_output,
    .getenv = get_variable,
    .sapi_error = php_error,
    .send_headers = send_headers,
    .read_post = read_body,
    .read_cookies = read_cookies,
    .register_server_variables = register_variables,
    .log_message = log_message,
    .php_ini_ignore_cwd = true,
};

void server_report_fatal_errors(void) {
    php_error_callback = zend_error_cb;
    zend_error_cb = report_error;
}
