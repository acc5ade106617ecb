// The extension `oxphp_sapi`. It registers the classes and functions, whose arginfo the build generates from the stub,
// and connects them to the life cycles of scripts and requests.
#pragma once
#include <php.h>

// Registered on the command line as well as in the server.
extern zend_module_entry oxphp_sapi_module_entry;
