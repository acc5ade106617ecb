// Decides when a worker asks to be replaced. Its requests in flight finish, while the replacement takes the new ones.
#pragma once
#include "worker/request.h"

void recycling_schedule(host_process_exit_reason_t reason);

// The reason as `Worker::exitReason()` reports it, or NULL if no exit is scheduled.
const char *recycling_reason(void);

// Call it after each request. Checks the outcome and the heap, and tells the host if the worker must be replaced.
void recycling_after(const struct request *request);
