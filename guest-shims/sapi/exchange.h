// One request and its response, between PHP's SAPI layer and the host.
#pragma once
#include "base/settings.h"
#include <php.h>

#include <SAPI.h>

struct exchange {
    // Counts the instance's exchanges, from 1.
    uint64_t number;
    host_types_bytes_t variables;
    // The length of the entries at their start that are not CGI variables.
    size_t preamble_length;
    // The last chunk of the body that the host has returned, and how much of it has been read.
    host_types_bytes_t body;
    size_t body_read;
    // If this stream is set, the body is read from it instead of from the host.
    php_stream *replay;
    // A buffer that saves a call to the host for each small write.
    char *output;
    size_t output_length;
    enum {
        EXCHANGE_NO_CLIENT, // A worker script outside its requests. Its output is logged.
        EXCHANGE_OF_TASK,   // An async task. Its output is dropped.
        EXCHANGE_OPEN,
        EXCHANGE_FINISHED, // Output is dropped.
    } state;
    bool flushed;
    // The body was truncated or too large. The host has sent the response, and the script must not run on partial
    // input.
    bool body_failed;
    // Stops the script, at once or at its next opcode.
    void (*stop)(void);
};

extern uint64_t exchanges_opened;

// The exchange of the running request; NULL on the command line.
#define CURRENT_EXCHANGE ((struct exchange *)(is_serving ? SG(server_context) : NULL))

// Fetches the current task's request and describes it in `SG(request_info)`, ready for `sapi_activate`.
void exchange_open(struct exchange *exchange, void (*stop)(void));

// Opens an exchange for an async task, which has no HTTP request.
void exchange_open_for_task(struct exchange *exchange);

static inline bool exchange_has_client(const struct exchange *exchange) {
    return exchange->state >= EXCHANGE_OPEN;
}

// Writes the buffered output to the host, and frees what the exchange holds.
void exchange_close(struct exchange *exchange);

// Completes the response while the script keeps running. Returns false if the exchange was not open.
bool exchange_finish(struct exchange *exchange);

// Iterates over the CGI variables. Start with `*name` NULL. Returns false at the end.
bool exchange_next_variable(const struct exchange *exchange, char **name, char **value);
char *exchange_variable(const struct exchange *exchange, const char *name);

// Iterates likewise over the php.ini directives that are set for this request.
bool exchange_next_directive(const struct exchange *exchange, char **name, char **value);

// Lists the request's headers in an array, under names like `x-real-ip` or, with capitals, `X-Real-Ip`.
void exchange_list_headers(const struct exchange *exchange, bool with_capitals, zval *headers);

size_t exchange_read(struct exchange *exchange, char *buffer, size_t capacity);
void exchange_write(struct exchange *exchange, const char *data, size_t length);
void exchange_flush(struct exchange *exchange);
