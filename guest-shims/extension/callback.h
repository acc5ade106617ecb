// Takes a PHP `callable` as a parameter, and calls it.
#pragma once
#include <php.h>

// Parse one with the format "f" and the argument `CALLBACK(variable)`.
struct callback {
    zend_fcall_info call;
    zend_fcall_info_cache target;
};
#define CALLBACK(callback) &(callback).call, &(callback).target

// Returns false if the callback has thrown. `result` is then null.
bool callback_call(struct callback *callback, zval *result, uint32_t count, zval *arguments);
