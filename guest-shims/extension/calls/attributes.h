// The attributes of a function that act on its calls.
#pragma once
#include "extension/calls/open_calls.h"

static inline bool function_has_attributes(const zend_function *function) {
    return function->type == ZEND_USER_FUNCTION && function->common.function_name && !function->common.prop_info &&
           (function->common.attributes || (function->common.scope && function->common.scope->attributes));
}

// Their objects, each made once in a request. NULL if there are none, or if making one has thrown.
HashTable *attributes_of(const zend_function *function);

// By `#[Exclude]`, which a function's own `#[Profile]` undoes. It runs no code.
bool attributes_exclude(const zend_function *function);

// A property of the type `?string`, or else the function's name.
zend_string *attribute_text_or_target(zval *property, const zend_function *function);
