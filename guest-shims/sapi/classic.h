// Classic mode: each request has PHP's full start-up and shutdown, as under PHP-FPM.
#pragma once

// Whether the last script of classic mode ran to its end, with no `exit`, uncaught exception or fatal error.
extern bool classic_script_has_completed;

// Serves the current task's request.
void classic_serve(void);
