// Serves one request of a worker, from its first superglobal to its last destructor.
#pragma once
#include "worker/request.h"

// How the extension takes part in a request's life cycle. A worker does not call modules' own RINIT and RSHUTDOWN.
extern struct request_hooks {
    void (*begin)(void);
    void (*resume)(void);
    // Called after the request's shutdown functions, and before a snapshot is taken.
    void (*release_resources)(void);
    // Called once the request's output is flushed and its session is saved.
    void (*end)(void);
} request_hooks;

void request_serve(struct request *request, const struct handler *handler);
