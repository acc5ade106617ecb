// The extension `apcu`: APCu's functions, on top of the host's cache.
#pragma once
#include <php.h>

extern zend_module_entry apcu_module_entry;
