// Keeps concurrent requests off one another's database connections.
//
// A request's first call claims the connection until the request ends, and others wait their turn. A claim is the id
// of a task, stored with the connection, so it lapses with the request and goes with the connection.
#pragma once
#include "worker/request.h"

// Call during module start-up, after those extensions have started.
void claims_install(void);

// Leaves the connections that a request has used, and that outlive it, fit for the next.
void claims_reset_connections(struct request *request);

// Whether one that could not be left so is still there.
bool claims_any_unusable(const struct request *request);

// Frees the lists behind those two.
void claims_forget(struct request *request);

// Passes each claim of a request that is ending to the first that waits for it.
void claims_release(const struct request *request);
