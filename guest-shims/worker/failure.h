// Confines a fatal error, an uncaught exception or a timeout to the request that had it. PHP itself assumes that a
// fatal error ends the whole script.
#pragma once

void failure_install(void);

// Runs one step of the current request. Any error in it is reported, and recorded in the request's outcome.
void failure_run_step(void (*step)(void));

// Unwinds the current request at PHP's next interrupt check, as `exit` would.
void failure_stop_soon(void);

// Stops an endless chain of throwing destructors at the end of a script, in any mode. Call the first function as the
// modules start, and the second as each script starts.
void failure_watch_scripts(void);
void failure_begin_script(void);
