#pragma once
#include <php.h>

// A parameter of the type `callable`. Take it with "f" and `CALLBACK`.
struct callback {
    zend_fcall_info call;
    zend_fcall_info_cache target;
};
#define CALLBACK(callback) &(callback).call, &(callback).target

// False if it has thrown, and then `result` is null.
bool callback_call(struct callback *callback, zval *result, uint32_t count, zval *arguments);
