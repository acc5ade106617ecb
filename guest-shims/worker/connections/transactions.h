// Returns a database connection to a clean state after a request: in no transaction, and with no reply outstanding.
#pragma once
#include <php.h>

// What has been seen of a connection during one request.
enum usage {
    USAGE_WAS_OPEN = 1 << 0,
    USAGE_HAD_AUTOCOMMIT = 1 << 1,
    // A call on the connection has not returned.
    USAGE_IN_CALL = 1 << 2,
    // A method has made a call. Its object may count nested transactions, as Laravel's and Doctrine's wrappers do.
    USAGE_IS_WRAPPED = 1 << 3,
    // phpredis does not know of a MULTI that `rawCommand` sends.
    USAGE_RAW_MULTI = 1 << 4,
};

// The flags to add to `known`, just before the built-in function `call` runs on a client's object.
enum usage transactions_observe(zend_object *object, zend_execute_data *call, enum usage known, bool is_first);

// Resets an object's connection. Returns false if it is lost, or if the application's record of its state is now wrong.
bool transactions_reset(zend_object *object, enum usage usage);

// Resets the persistent connections that no object refers to any more.
void transactions_reset_pooled(void);
