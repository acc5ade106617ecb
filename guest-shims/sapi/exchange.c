#include "sapi/exchange.h"
#include "base/errors.h"
#include "task/task.h"
#include <php_main.h>

enum { OUTPUT_CAPACITY = 32 << 10 };

uint64_t exchanges_opened;

// Iterates over the entries that lie between two offsets of the variables.
static bool next_entry(const struct exchange *exchange, size_t from, size_t to, char **name, char **value) {
    char *start = (char *)exchange->variables.ptr;
    *name = *name ? *value + strlen(*value) + 1 : start + from;
    if (*name >= start + to) return false;
    *value = *name + strlen(*name) + 1;
    return true;
}

bool exchange_next_variable(const struct exchange *exchange, char **name, char **value) {
    return next_entry(exchange, exchange->preamble_length, exchange->variables.len, name, value);
}

bool exchange_next_directive(const struct exchange *exchange, char **name, char **value) {
    while (next_entry(exchange, 0, exchange->preamble_length, name, value)) {
        if (*(*name)++ == '=') return true;
    }
    return false;
}

// Finds where the CGI variables start, and returns the status with which the response starts.
static int read_preamble(struct exchange *exchange) {
    int status = 200;
    char *name = NULL, *value;
    while (next_entry(exchange, 0, exchange->variables.len, &name, &value) && (*name == ':' || *name == '=')) {
        if (*name == ':') status = atoi(value);
    }
    exchange->preamble_length = name - (char *)exchange->variables.ptr;
    return status;
}

char *exchange_variable(const struct exchange *exchange, const char *wanted) {
    for (char *name = NULL, *value; exchange_next_variable(exchange, &name, &value);) {
        if (strcmp(name, wanted) == 0) return value;
    }
    return NULL;
}

void exchange_list_headers(const struct exchange *exchange, bool with_capitals, zval *headers) {
    array_init(headers);
    for (char *name = NULL, *value; exchange_next_variable(exchange, &name, &value);) {
        bool has_prefix = strncmp(name, "HTTP_", 5) == 0;
        if (!has_prefix && strncmp(name, "CONTENT_", 8) != 0) continue;
        char *header = estrdup(has_prefix ? name + 5 : name);
        for (char *letter = header; *letter; letter++) {
            bool is_capital = with_capitals && (letter == header || letter[-1] == '-');
            *letter = *letter == '_' ? '-' : is_capital ? *letter : zend_tolower_ascii(*letter);
        }
        add_assoc_string(headers, header, value);
        efree(header);
    }
}

void exchange_open_for_task(struct exchange *exchange) {
    *exchange = (struct exchange){.number = ++exchanges_opened, .state = EXCHANGE_OF_TASK};
    SG(server_context) = exchange;
}

void exchange_open(struct exchange *exchange, void (*stop)(void)) {
    *exchange = (struct exchange){.number = ++exchanges_opened, .state = EXCHANGE_OPEN, .stop = stop};
    host_http_variables(&exchange->variables);
    int status = read_preamble(exchange);
    const char *length = exchange_variable(exchange, "CONTENT_LENGTH");
    SG(server_context) = exchange;
    SG(request_info) = (sapi_request_info){
        .request_method = exchange_variable(exchange, "REQUEST_METHOD"),
        .request_uri = exchange_variable(exchange, "SCRIPT_NAME"),
        .query_string = settings.superglobals ? exchange_variable(exchange, "QUERY_STRING") : NULL,
        .path_translated = exchange_variable(exchange, "SCRIPT_FILENAME"),
        .content_type = exchange_variable(exchange, "CONTENT_TYPE"),
        .content_length = length ? ZEND_ATOL(length) : 0,
    };
    SG(sapi_headers).http_response_code = status;
    php_handle_auth_data(exchange_variable(exchange, "HTTP_AUTHORIZATION"));
}

// Fills the buffer if it can, because PHP treats a short count as the end of the body.
size_t exchange_read(struct exchange *exchange, char *buffer, size_t capacity) {
    if (exchange->replay) {
        ssize_t count = php_stream_read(exchange->replay, buffer, capacity);
        return MAX(count, 0);
    }
    size_t total = 0;
    while (total < capacity && exchange_has_client(exchange) && !exchange->body_failed) {
        if (exchange->body_read == exchange->body.len) {
            host_types_bytes_free(&exchange->body);
            exchange->body.len = exchange->body_read = 0;
            host_types_error_t error;
            exchange->body_failed = !host_http_read_body(&exchange->body, &error);
            if (exchange->body_failed && !PG(during_request_startup)) exchange->stop();
            if (exchange->body.len == 0) break;
        }
        size_t length = MIN(capacity - total, exchange->body.len - exchange->body_read);
        memcpy(buffer + total, exchange->body.ptr + exchange->body_read, length);
        exchange->body_read += length;
        total += length;
    }
    return total;
}

// Returns false if the client has disconnected.
static bool write_to_host(const char *data, size_t length, bool flush) {
    do {
        host_types_bytes_t *chunk = BYTES(data, length);
        data += chunk->len;
        length -= chunk->len;
        if (!WAIT(WAIT_STREAMS, host_http_write(chunk, flush && length == 0, share, &error))) return errno != EPIPE;
    } while (length > 0);
    return true;
}

static bool write_buffer_to_host(struct exchange *exchange, bool flush) {
    size_t length = exchange->output_length;
    exchange->output_length = 0;
    return (length == 0 && !flush) || write_to_host(exchange->output, length, flush);
}

static void abort_connection(struct exchange *exchange) {
    exchange->state = EXCHANGE_FINISHED;
    PG(connection_status) |= PHP_CONNECTION_ABORTED;
    if (!PG(ignore_user_abort)) exchange->stop();
}

void exchange_write(struct exchange *exchange, const char *data, size_t length) {
    if (exchange->state == EXCHANGE_NO_CLIENT) write(STDOUT_FILENO, data, length);
    if (exchange->state == EXCHANGE_OF_TASK) host_promises_note_output(length);
    if (exchange->state != EXCHANGE_OPEN) return;
    if (!exchange->output) exchange->output = pemalloc(OUTPUT_CAPACITY, true);

    if (length > OUTPUT_CAPACITY - exchange->output_length && !write_buffer_to_host(exchange, false)) {
        abort_connection(exchange);
    } else if (length <= OUTPUT_CAPACITY) {
        memcpy(exchange->output + exchange->output_length, data, length);
        exchange->output_length += length;
    } else if (!write_to_host(data, length, false)) {
        abort_connection(exchange);
    }
}

void exchange_flush(struct exchange *exchange) {
    if (exchange->state != EXCHANGE_OPEN) return;
    sapi_send_headers();
    exchange->flushed = true;
    if (!write_buffer_to_host(exchange, true)) abort_connection(exchange);
}

bool exchange_finish(struct exchange *exchange) {
    if (exchange->state != EXCHANGE_OPEN) return false;
    exchange->state = EXCHANGE_FINISHED;
    write_buffer_to_host(exchange, false);
    host_http_finish();
    return true;
}

void exchange_close(struct exchange *exchange) {
    if (exchange->state == EXCHANGE_OPEN) write_buffer_to_host(exchange, false);
    free(exchange->output);
    host_types_bytes_free(&exchange->body);
    host_types_bytes_free(&exchange->variables);
    SG(server_context) = NULL;
    SG(request_info) = (sapi_request_info){0};
}
