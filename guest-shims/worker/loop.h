// Runs the worker script, and the request loop in which it is suspended while requests are served.
//
// The script keeps the thread of `boot`. Each request runs its handler on a thread of its own.
#pragma once
#include "worker/request.h"

// Runs the worker script to its end, and calls `announce` when it first enters the loop. Returns false if it never
// does. If `built_in` is not NULL, that function runs in place of a script.
bool loop_run_script(void (*built_in)(void), void (*announce)(bool many_requests));
bool loop_is_entered(void);

// The bodies of the exports `handle` and `retire`.
void loop_serve(void);
void loop_retire(void);

enum loop_result {
    LOOP_REFUSED, // Not in worker mode, or in a request.
    LOOP_SERVED,  // An exclusive handler has served its one request.
    LOOP_EXITED,  // That request has ended the script.
    LOOP_OVER,
};

// Called by the script, to serve requests with `handler`. Returns when the script is to continue.
enum loop_result loop_enter(const struct handler *handler);
