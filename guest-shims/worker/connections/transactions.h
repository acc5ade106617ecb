// Puts a database connection back as a request found it: in no transaction, and with no reply outstanding.
#pragma once
#include <php.h>

// What has been seen of a connection during one request.
enum usage {
    USAGE_WAS_OPEN = 1 << 0,
    USAGE_HAD_AUTOCOMMIT = 1 << 1,
    // A call on it has not returned.
    USAGE_IN_CALL = 1 << 2,
    // An object's method has called it. Such an object may count its transactions, as Laravel's and Doctrine's do.
    USAGE_IS_WRAPPED = 1 << 3,
    // phpredis does not know of a MULTI that `rawCommand` sends.
    USAGE_RAW_MULTI = 1 << 4,
};

// What to add to `known` before the built-in function `call` runs on a client's object.
enum usage transactions_observe(zend_object *object, zend_execute_data *call, enum usage known, bool is_first);

// False if the connection is lost, or if the application now has a wrong idea of its state.
bool transactions_reset(zend_object *object, enum usage usage);

// The same for the persistent connections that no object stands for any more.
void transactions_reset_pooled(void);
