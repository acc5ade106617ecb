// What Kraal adds to PHP, for the SAPI to start.
#pragma once
#include <php.h>

// OxPHP's interface, which is there on the command line too.
extern zend_module_entry oxphp_sapi_module_entry;

extern zend_module_entry apcu_module_entry;

// The functions of other servers. Applications take their presence to mean that there is a client.
extern const zend_function_entry server_functions[];
