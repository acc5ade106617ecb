// Reports each call of a profiled request to the host, which reads the clocks and stores the profile.
#pragma once
#include "extension/calls/open_calls.h"

// Starts recording if the host has selected the request for profiling.
void profiler_begin(void);

void profiler_enter(struct call *call, const zend_function *function);
void profiler_leave(struct call *call);
