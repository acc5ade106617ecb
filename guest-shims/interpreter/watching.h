// How the interpreter reports calls to decorators, tracing and the profiler, which `extension/calls/` implements.
//
// PHP's own observers would have to be chosen before it starts, and would slow each call of every tenant.
#pragma once
#include <php.h>

// The interpreter tests this flag at each call and each return.
extern bool calls_are_watched;

// False if a decorator has thrown. The frame must then be left before it has run.
bool calls_note_entry(zend_execute_data *frame);
void calls_note_exit(zend_execute_data *frame);
