// `Once` and `Mutex`. After a fatal error it is the host that unlocks them, as the task ends.
#pragma once
#include "extension/callback.h"
#include "extension/deadline.h"

// Gives the value of a once. If it has none, that is what the factory returns, which must be a `class` if one is given.
// False if it has thrown, or if the time is up.
bool once_get_or_init(host_shared_id_t id, struct callback *factory, zend_class_entry *class, struct deadline deadline,
                      zval *result);
