// Frees the variables of the frames that a fatal error's bailout skips. Otherwise they would keep their locks,
// transactions and Fibers for as long as the worker lives.
#pragma once
#include "worker/request.h"

// Moves the variables out of the frames into the request, without running PHP code. Call it just before the bailout.
// Temporaries are leaked.
void abandoned_frames_collect(struct request *request);

// Whether the current request is in the middle of loading a class or a `_once` file. If it stops there, PHP never
// finishes the load.
bool is_loading_code(void);

// Frees the variables that were collected for the current request. This can run destructors.
void abandoned_frames_release(void);
