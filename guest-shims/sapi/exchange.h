// One request and its response, between PHP's SAPI layer and the host.
#pragma once
#include "base/settings.h"
#include <php.h>

#include <SAPI.h>

struct exchange {
    // Which of the instance's it is, from 1.
    uint64_t number;
    host_types_bytes_t variables;
    // What is left of the last part of the body that the host gave.
    host_types_bytes_t body;
    size_t body_read;
    // If it is set, the body is read from here instead.
    php_stream *replay;
    // Small writes are gathered here.
    char *output;
    size_t output_length;
    enum {
        EXCHANGE_NO_CLIENT, // A worker script outside its requests. Its output is logged.
        EXCHANGE_OF_TASK,   // An async task. Its output is dropped.
        EXCHANGE_OPEN,
        EXCHANGE_FINISHED, // Output is dropped.
    } state;
    bool flushed;
    // The body broke off, or was too large. The host has answered, and the script must not go on with a part.
    bool body_failed;
    // Stops the script, now or at its next step.
    void (*stop)(void);
};

extern uint64_t exchanges_opened;

// The exchange of the running request; NULL on the command line.
#define CURRENT_EXCHANGE ((struct exchange *)(is_serving ? SG(server_context) : NULL))

// Fetches the current task's request and describes it in `SG(request_info)`, ready for `sapi_activate`.
void exchange_open(struct exchange *exchange, void (*stop)(void));

// The same for an async task, which has no request.
void exchange_open_for_task(struct exchange *exchange);

static inline bool exchange_has_client(const struct exchange *exchange) {
    return exchange->state >= EXCHANGE_OPEN;
}

// Hands over the rest of the output, and frees what the exchange holds.
void exchange_close(struct exchange *exchange);

// Sends what there is and completes the response, while the script goes on. False if it was not open.
bool exchange_finish(struct exchange *exchange);

// Steps through the variables. Start with `*name` NULL.
bool exchange_next_variable(const struct exchange *exchange, char **name, char **value);
char *exchange_variable(const struct exchange *exchange, const char *name);

// By name: `x-real-ip` or, with capitals, `X-Real-Ip`.
void exchange_list_headers(const struct exchange *exchange, bool with_capitals, zval *headers);

size_t exchange_read(struct exchange *exchange, char *buffer, size_t capacity);
void exchange_write(struct exchange *exchange, const char *data, size_t length);
void exchange_flush(struct exchange *exchange);
