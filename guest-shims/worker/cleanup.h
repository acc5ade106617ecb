// Cleans up after a request, in every mode. There is one rule: what the request has finished stays, and what it has
// left half done is undone. If that is impossible, the instance is replaced. docs/reference/workers.md lists the cases.
//
// Settings and handlers are reset by globals/ in a worker, and by PHP's own shutdown in classic mode.
#pragma once
#include "worker/request.h"

// Call it as a worker's request starts.
void cleanup_begin(struct request *request);

// Runs the destructors of the request's garbage, which would otherwise run during another client's request.
void cleanup_collect_garbage(struct request *request);

// Releases the request's file locks, and resets its connections. Call it when no more of the request's code will run.
void cleanup_resources(struct request *request);

// The equivalent for classic mode. Call it after PHP has freed the script's objects and resources.
void cleanup_classic_resources(void);

// Frees what `cleanup_begin` has allocated.
void cleanup_end(struct request *request);
