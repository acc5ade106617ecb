// Starts PHP's modules, including those that are built outside its `configure`, opcache, APCu and `oxphp_sapi`.
#pragma once
#include "host.h"
#include <php.h>

#include <SAPI.h>

// Starts PHP's modules and Kraal's, with the host's ini values. Call `sapi_startup` first.
zend_result modules_start(sapi_module_struct *sapi);

// Converts one of the host's ini values to the persistent string that PHP stores.
zend_string *ini_value(host_string_t name, host_string_t value);
