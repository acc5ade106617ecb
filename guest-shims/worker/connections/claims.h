// Stops concurrent requests from using the same database connection.
//
// A request's first call on a connection claims it until the request ends, and other requests queue for it. A claim is
// a task id that is stored with the connection. So it expires when the request ends, and is freed with the connection.
#pragma once
#include "worker/request.h"

// Wraps the functions and methods of the client libraries. Call it after their extensions have started.
void claims_install(void);

// Resets the connections that a request has used and that outlive it, so that the next request can use them.
void claims_reset_connections(struct request *request);

// Whether a connection that could not be reset still exists.
bool claims_any_unusable(const struct request *request);

// Frees the request's tables of claimed and unusable connections.
void claims_forget(struct request *request);

// Passes each claim of a request that is ending to the first request that waits for it.
void claims_release(const struct request *request);
