// `Session` and `Attributes`, which both wrap an array: `$_SESSION`, or the record's first field.
#pragma once
#include <php.h>

// Returns an array's item or, if there is none, `otherwise`, which may be NULL.
void return_item(const zval *array, zend_string *key, zval *otherwise, zval *return_value);
