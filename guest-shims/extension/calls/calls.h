// Watches calls of PHP's functions, for decorators, `#[Trace]` and the profiler. While none of them is in use, that
// costs the interpreter's loop one test for each call and each return.
#pragma once
#include <php.h>

// Call it before the code of a request or a script runs.
void calls_begin(void);

// Call it when a request continues after others have run, since one of them may have registered a decorator.
void calls_resume(void);

// Records calls of built-in functions too, if the settings ask for it. Call it before any script is compiled.
void calls_watch_built_ins(void);
