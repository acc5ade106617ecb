// The variables of the frames that a fatal error skips. Left there, they would keep their locks, transactions and
// Fibers for as long as the worker lives.
#pragma once
#include "worker/request.h"

// Takes them out of the frames, running no PHP code. Call it just before the bailout. Temporaries leak.
void abandoned_frames_collect(struct request *request);

// Whether the current request is halfway through loading a class or a `_once` file, which would never be finished.
bool is_loading_code(void);

// Frees those of the current request.
void abandoned_frames_release(void);
