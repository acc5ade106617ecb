// `Once` and `Mutex`. After a fatal error, the host unlocks them as the task ends.
#pragma once
#include "extension/callback.h"
#include "extension/deadline.h"

// Gets the value of a `Once`, and initialises it from `factory` if it has none. Unless `class` is NULL, the value must
// be an instance of it. Returns false if it has thrown, or if the deadline has passed.
bool once_get_or_init(host_shared_id_t id, struct callback *factory, zend_class_entry *class, struct deadline deadline,
                      zval *result);
