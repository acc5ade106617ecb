// A closure crosses to another instance as its place in its file, with copies of the variables that it has bound.
#pragma once
#include "extension/marshalling/values.h"

// Describes a closure in an array, for `write_value`. False if it has thrown, since the closure cannot cross.
bool closure_describe(zend_object *closure, zval *description);

// False if it has thrown.
bool closure_rebuild(const zval *description, zval *closure);

// Whether its file has changed, so that it can no longer be rebuilt.
bool closure_is_outdated(const zval *description);
