// The two faces of PHP: the command line and the server.
#pragma once
#include "sapi/settings.h"
#include <php.h>

#include <SAPI.h>

// Starts PHP's modules, ours among them, with the host's ini values. `sapi_startup` comes first.
zend_result modules_start(sapi_module_struct *sapi);

// Runs the command line, and exits.
void cli_run(void);

bool server_start(void);
extern bool is_serving;

// Serves one request between PHP's own request start-up and shutdown.
void classic_serve(void);

// Call from `zend_interrupt_function`. If the task's time is up, notes that in PHP's globals and gives true.
bool time_limit_has_passed(void);
void time_limit_install(void);
