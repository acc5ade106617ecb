#pragma once

// Whether the last script of classic mode ran to its end, with no `exit`, uncaught exception or fatal error.
extern bool classic_script_has_completed;
