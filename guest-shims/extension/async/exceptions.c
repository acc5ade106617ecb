// The methods of the exceptions in `OxPHP\Async`, and of `BorrowedProxy`, all of whose methods throw.
#include "extension/classes.h"

#define DETAIL(class, name) zend_read_property(classes.class, THIS, ZEND_STRL(name), true, &(zval){0})

METHOD(Async_TimeoutException, getPartialErrors) {
    PARSE_NO_ARGS();
    RETURN_COPY_DEREF(DETAIL(TimeoutException, "partialErrors"));
}

METHOD(Async_TimeoutException, getCancelledPromiseIds) {
    PARSE_NO_ARGS();
    RETURN_COPY_DEREF(DETAIL(TimeoutException, "cancelledPromiseIds"));
}

METHOD(Async_AggregateAsyncException, getErrorMap) {
    PARSE_NO_ARGS();
    RETURN_COPY_DEREF(DETAIL(AggregateAsyncException, "errorMap"));
}

static void list_errors(INTERNAL_FUNCTION_PARAMETERS, bool wants_promises) {
    PARSE_NO_ARGS();
    zval *errors = DETAIL(AggregateAsyncException, "errorMap");
    ZVAL_DEREF(errors);
    array_init(return_value);
    if (Z_TYPE_P(errors) != IS_ARRAY) return;
    ZEND_HASH_FOREACH_NUM_KEY_VAL(Z_ARRVAL_P(errors), zend_long promise, zval * error) {
        if (wants_promises) add_next_index_long(return_value, promise);
        if (!wants_promises) zval_add_ref(zend_hash_next_index_insert(Z_ARRVAL_P(return_value), error));
    }
    ZEND_HASH_FOREACH_END();
}

METHOD(Async_AggregateAsyncException, getErrors) {
    list_errors(INTERNAL_FUNCTION_PARAM_PASSTHRU, false);
}

METHOD(Async_AggregateAsyncException, getPromiseIds) {
    list_errors(INTERNAL_FUNCTION_PARAM_PASSTHRU, true);
}

METHOD(Async_BorrowedProxy, __get) {
    (void)execute_data;
    THROW(BorrowException, "The value is borrowed by an async task");
}

ALIAS(Async_BorrowedProxy, __set, Async_BorrowedProxy, __get)
ALIAS(Async_BorrowedProxy, __isset, Async_BorrowedProxy, __get)
ALIAS(Async_BorrowedProxy, __unset, Async_BorrowedProxy, __get)
ALIAS(Async_BorrowedProxy, __call, Async_BorrowedProxy, __get)
ALIAS(Async_BorrowedProxy, jsonSerialize, Async_BorrowedProxy, __get)
