#include "extension/callback.h"

bool callback_call(struct callback *callback, zval *result, uint32_t count, zval *arguments) {
    callback->call.retval = result;
    callback->call.param_count = count;
    callback->call.params = arguments;
    zend_call_function(&callback->call, &callback->target);
    if (Z_ISREF_P(result)) zend_unwrap_reference(result);
    if (!EG(exception) && !Z_ISUNDEF_P(result)) return true;
    zval_ptr_dtor(result);
    ZVAL_NULL(result);
    return false;
}
