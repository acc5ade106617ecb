// The functions of PHP-FPM and FrankenPHP that applications look for.
#pragma once
#include <php.h>

// Only the server's SAPI registers these, because applications take their presence to mean that there is a client.
extern const zend_function_entry compatibility_functions[];

void compatibility_register_constants(int module_number);
