// The worker script, and the loop in which it rests while requests run beside it.
//
// The script keeps the thread of `boot`. Each request runs its handler on a thread of its own.
#pragma once
#include "worker/request.h"

// Runs the script to its end, calling `announce` when it first enters the loop. False if it never did.
// `built_in` runs in its place, unless it is NULL.
bool loop_run_script(void (*built_in)(void), void (*announce)(bool many_requests));
bool loop_is_entered(void);

// The exports' side.
void loop_serve(void);
void loop_retire(void);

enum loop_result {
    LOOP_REFUSED, // Not in worker mode, or in a request.
    LOOP_SERVED,  // An exclusive handler has served its one request.
    LOOP_EXITED,  // That request has ended the script.
    LOOP_OVER,
};

// The script's side: offers a handler, and returns when the script is to go on.
enum loop_result loop_enter(const struct handler *handler);
