// Arginfo for functions that have no parameters, by return type.
#pragma once
#include <php.h>

#define SIGNATURE(name, type, nullable) \
    [[maybe_unused]] ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(name, 0, 0, type, nullable) ZEND_END_ARG_INFO()

SIGNATURE(arginfo_void, IS_VOID, false)
SIGNATURE(arginfo_bool, _IS_BOOL, false)
SIGNATURE(arginfo_int, IS_LONG, false)
SIGNATURE(arginfo_array, IS_ARRAY, false)
