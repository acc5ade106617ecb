// Marshals a closure for another instance, as its position in its source file and copies of its bound variables.
#pragma once
#include "extension/marshalling/values.h"

// Describes a closure in an array, for `write_value`. Throws and returns false if the closure cannot be marshalled.
bool closure_describe(zend_object *closure, zval *description);

// Recreates a closure from its description. Returns false if it has thrown.
bool closure_rebuild(const zval *description, zval *closure);

// Whether the closure's file has changed, so that it can no longer be rebuilt.
bool closure_is_outdated(const zval *description);
