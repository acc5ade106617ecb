// The SAPI named `kraal`: PHP's callbacks, each a few lines around the current exchange.
#pragma once
#include <php.h>

#include <SAPI.h>

extern sapi_module_struct server_sapi;

// Passes each fatal error to the host. Call it once the modules have started.
void server_report_fatal_errors(void);
