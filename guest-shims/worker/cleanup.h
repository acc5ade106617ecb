// The one rule for what a request leaves on an instance: what it has finished stays, and what it has left halfway is
// undone. If that cannot be done, the instance is replaced. docs/workers.md has the table.
//
// Settings and handlers are in globals.c. In classic mode PHP's own shutdown resets those.
#pragma once
#include "worker/request.h"

// Call it as a worker's request starts.
void cleanup_begin(struct request *request);

// Runs the destructors of the request's garbage, which would otherwise run in another visitor's request.
void cleanup_collect_garbage(struct request *request);

// Call it when no more of the request's code will run.
void cleanup_resources(struct request *request);

// The same in classic mode, after PHP has freed the script's objects and resources.
void cleanup_classic_resources(void);

// Frees what was noted about the request.
void cleanup_end(struct request *request);
