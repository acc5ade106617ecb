// The state of a worker's request, and the table of those in flight. serve.h runs them.
#pragma once
#include "sapi/exchange.h"
#include "task/task.h"
#include "worker/globals/globals.h"
#include <ucontext.h>
#include <zend_fibers.h>

// How a request ended, in order of severity.
enum outcome {
    OUTCOME_COMPLETED,
    OUTCOME_EXITED,
    OUTCOME_ABORTED, // By an uncaught exception, its time limit, or the loss of its client.
    OUTCOME_FATAL,
};

struct handler {
    zend_fcall_info_cache callable;
    // An async worker calls this instead of `callable`.
    void (*run_task)(void);
    // Set by `frankenphp_handle_request`: requests run one at a time, and the settings that they change persist.
    bool is_exclusive;
};

struct request {
    struct task *task;
    const struct handler *handler;
    struct exchange exchange;
    enum outcome outcome;
    // The request is to be unwound at PHP's next interrupt check.
    bool must_stop;
    // The request has left the engine in a state that is unsafe for later requests, so the worker must be replaced.
    bool corrupted_worker;
    // The request was stopped in a way that leaks temporaries.
    bool may_have_leaked;
    // How many calls of the compiler or the cycle collector the request is inside.
    int engine_calls;
    // Its time limit or its client's disconnection has stopped the request, so its `finally` blocks have not run.
    bool was_unwound;
    // Weak tables of objects: those whose connections the request has claimed, each with an `enum usage`, and those
    // that it has left unusable.
    HashTable *claimed, *unusable;
    // The handles of the objects that the request has created and that have a destructor.
    HashTable destructibles;
    // A digest of the stream wrappers that were registered when the request started.
    uintptr_t stream_wrappers;
    // The variables of the frames that a fatal error has abandoned.
    HashTable *abandoned;
    // The request's main context, which its Fibers switch back to.
    zend_fiber_context fiber_context;
    ucontext_t thread;
    struct globals globals;
};

// NULL while the worker script itself runs.
extern struct request *current_request;

// Under `frankenphp_handle_request`, the request whose handler has returned, until the script calls that again.
extern struct request *finishing_request;

// The request that the running PHP code works for, if any.
static inline struct request *responsible_request(void) {
    return current_request ? current_request : finishing_request;
}

// Makes a request the current one, and counts it as in flight until it is unregistered.
void request_register(struct request *request);
void request_unregister(const struct request *request);

// The request whose task has this id, or NULL if it is no longer in flight.
struct request *request_in_flight(uint32_t id);
uint32_t request_count_in_flight(void);
// Whether this stream is the body of a request other than the current one.
bool request_is_suspended_with_body(const php_stream *body);

static inline void request_raise_outcome(struct request *request, enum outcome outcome) {
    if (outcome > request->outcome) request->outcome = outcome;
}

// Whether the request ends a FrankenPHP script. In these cases the application's `finally` blocks have not run, so it
// may still hold this client's state.
static inline bool request_ends_script(const struct request *request) {
    return request->handler->is_exclusive &&
           (request->outcome == OUTCOME_EXITED || request->outcome == OUTCOME_FATAL || request->was_unwound);
}
