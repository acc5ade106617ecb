// Helpers for the classes of `OxPHP\Shared`. Unless its comment says otherwise, a function that returns false has
// thrown.
#pragma once
#include "extension/deadline.h"
#include "extension/marshalling/handles.h"
#include "extension/marshalling/values.h"

bool throw_shared_error(host_shared_fault_t error);

// Calls an import of `shared`. The call must pass `&error`. On failure, throws and yields false.
#define SHARED(call)                         \
    ({                                       \
        host_shared_fault_t error;           \
        (call) || throw_shared_error(error); \
    })

// Makes the host's object for a handle that is being constructed.
bool shared_create(zend_object *handle, host_shared_design_t design);

// Converts a method's `int $ms` parameter, which must be positive.
bool deadline_of_milliseconds(zend_long milliseconds, struct deadline *deadline);

enum want { WANT_LOCK, WANT_ITEM, WANT_ROOM };

// Waits until an operation is worth retrying. Returns false if it has thrown, or if the deadline has passed.
bool shared_wait(host_shared_id_t id, enum want want, struct deadline deadline);

#define STRING_BYTES(string) (&(host_types_bytes_t){(uint8_t *)ZSTR_VAL(string), ZSTR_LEN(string)})

bool key_fits(size_t length);

// Appends to `keys` the raw keys of a map or, if `map` is NULL, those of the registry.
bool list_keys(host_shared_id_t *map, HashTable *keys);
