// Tells the host of each call of a request that is profiled. The host has the clocks, and keeps the profile.
#pragma once
#include "extension/calls/open_calls.h"

// Starts recording if the request has been chosen.
void profiler_begin(void);

void profiler_enter(struct call *call, const zend_function *function);
void profiler_leave(struct call *call);
