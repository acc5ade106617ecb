// Serves one request of a worker, from its first superglobal to its last destructor.
#pragma once
#include "worker/request.h"

// The extension sets these.
extern struct request_hooks {
    void (*begin)(void);
    void (*resume)(void);
    // After the request's shutdown functions, and before a snapshot is taken.
    void (*release_resources)(void);
    // After its output and its session.
    void (*end)(void);
} request_hooks;

void request_serve(struct request *request, const struct handler *handler);
