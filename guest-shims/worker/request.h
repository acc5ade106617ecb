// The state of a worker's request, and the table of those in flight. serve.h runs them.
#pragma once
#include "sapi/exchange.h"
#include "task/task.h"
#include "worker/globals/globals.h"
#include <ucontext.h>
#include <zend_fibers.h>

// How a request ended, the worst last.
enum outcome {
    OUTCOME_COMPLETED,
    OUTCOME_EXITED,
    OUTCOME_ABORTED, // By an uncaught exception, its time limit, or the loss of its client.
    OUTCOME_FATAL,
};

struct handler {
    zend_fcall_info_cache callable;
    // In an async worker, this is called instead.
    void (*run_task)(void);
    // Under `frankenphp_handle_request`: one request at a time, whose settings last.
    bool is_exclusive;
};

struct request {
    struct task *task;
    const struct handler *handler;
    struct exchange exchange;
    enum outcome outcome;
    // It is to be unwound at PHP's next step.
    bool must_stop;
    // It has left the engine in a state that later requests should not meet.
    bool corrupted_worker;
    // It was stopped in a way that leaks temporaries.
    bool may_have_leaked;
    // How deep it is in the compiler or the cycle collector.
    int engine_calls;
    // Its time limit or the loss of its client has stopped it, so its `finally` blocks have not run.
    bool was_unwound;
    // The objects whose connections it has claimed, each with an `enum usage`, and those that it has left unfit for
    // another request. Both are held weakly.
    HashTable *claimed, *unusable;
    // The handles of the objects with a destructor that it has made.
    HashTable destructibles;
    // A digest of the stream wrappers that it started with.
    uintptr_t stream_wrappers;
    // The variables of the frames that a fatal error has abandoned.
    HashTable *abandoned;
    // What a Fiber that the request starts switches back to.
    zend_fiber_context fiber_context;
    ucontext_t thread;
    struct globals globals;
};

// NULL while the worker script itself runs.
extern struct request *current_request;

// Under `frankenphp_handle_request`, the request whose handler has returned, until the script calls that again.
extern struct request *finishing_request;

// The request that answers for what PHP does now, if any.
static inline struct request *responsible_request(void) {
    return current_request ? current_request : finishing_request;
}

// Makes a request the current one, and counts it as in flight until it is unregistered.
void request_register(struct request *request);
void request_unregister(const struct request *request);

// The request of this worker that has the task `id`, if it is still in flight.
struct request *request_in_flight(uint32_t id);
uint32_t request_count_in_flight(void);
bool request_is_suspended_with_body(const php_stream *body);

static inline void request_raise_outcome(struct request *request, enum outcome outcome) {
    if (outcome > request->outcome) request->outcome = outcome;
}
