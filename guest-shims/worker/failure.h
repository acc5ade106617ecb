// Ends one request and leaves the others whole. PHP assumes that a fatal error is the end of everything.
#pragma once

void failure_install(void);

// Runs one step of the current request. Whatever goes wrong in it is reported, and noted in the request's outcome.
void failure_run_step(void (*step)(void));

// Has the current request unwound at PHP's next step, as by `exit`.
void failure_stop_soon(void);

// Stops destructors that throw without end in a script of any mode. Call the first as modules start, and the second as
// each script does.
void failure_watch_scripts(void);
void failure_begin_script(void);
