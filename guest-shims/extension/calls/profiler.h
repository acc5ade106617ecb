// Tells the host of each call of a request that is profiled. The host has the clocks, and keeps the profile.
#pragma once
#include "extension/calls/calls.h"

// Has built-in functions be recorded too, if the settings say so. Call it before any script is compiled.
void profiler_install(void);

// Starts recording if the request has been chosen.
void profiler_begin(void);

void profiler_enter(struct call *call, const zend_function *function);
void profiler_leave(struct call *call);
