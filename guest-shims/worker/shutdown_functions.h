// Shutdown functions in the FrankenPHP loop.
//
// Under FrankenPHP a fatal error or `exit` ends the script in the middle of its request, so the script's shutdown
// functions see the error and can still answer the client.
#pragma once
#include "worker/request.h"

// Gives the current request the script's shutdown functions, ahead of its own.
void shutdown_functions_take_from_script(void);

// Gives the script those of the current request's that belong to the class of its error handler. A framework that boots
// in a request registers them together, and the handler persists.
void shutdown_functions_keep_error_reporters(void);
