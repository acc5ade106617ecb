// The extension `oxphp_sapi`: its classes and functions, with the signatures that the build has made from the stub.
#pragma once
#include <php.h>

// Registered on the command line as well as in the server.
extern zend_module_entry oxphp_sapi_module_entry;
