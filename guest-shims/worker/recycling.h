// When a worker asks to be replaced. Its requests in flight finish, while the replacement takes new ones.
#pragma once
#include "worker/request.h"

void recycling_schedule(host_process_exit_reason_t reason);

// NULL unless an exit is scheduled.
const char *recycling_reason(void);

// Judges a request that has ended, and tells the host if the worker is to go.
void recycling_after(const struct request *request);
