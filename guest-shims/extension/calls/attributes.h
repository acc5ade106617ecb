// Finds and instantiates the attributes that act on a function's calls: decorators, `#[Trace]` and the profiler's.
#pragma once
#include "extension/calls/open_calls.h"

static inline bool function_has_attributes(const zend_function *function) {
    return function->type == ZEND_USER_FUNCTION && function->common.function_name && !function->common.prop_info &&
           (function->common.attributes || (function->common.scope && function->common.scope->attributes));
}

// The instances of a function's attributes, each created once for a request. Returns NULL if there are none, or if a
// constructor has thrown.
HashTable *attributes_of(const zend_function *function);

// Whether `#[Exclude]` keeps a function out of the profile. Its own `#[Profile]` overrides its class's. Runs no PHP
// code.
bool attributes_exclude(const zend_function *function);

// The value of a `?string` property or, if that is null, the function's name.
zend_string *attribute_text_or_target(zval *property, const zend_function *function);
