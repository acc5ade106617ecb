// What the classes of `OxPHP\Shared` have in common. A function that gives false has thrown, unless it says otherwise.
#pragma once
#include "extension/deadline.h"
#include "extension/marshalling/handles.h"
#include "extension/marshalling/values.h"

bool throw_shared_error(host_shared_fault_t error);

// Calls an import, which must be given `&fault`.
#define SHARED(call)                         \
    ({                                       \
        host_shared_fault_t error;           \
        (call) || throw_shared_error(error); \
    })

// Makes the host's object for a handle that is being constructed.
bool shared_create(zend_object *handle, host_shared_design_t design);

// Of an `int $ms`.
bool deadline_of_milliseconds(zend_long milliseconds, struct deadline *deadline);

enum want { WANT_LOCK, WANT_ITEM, WANT_ROOM };

// Waits until it is worth trying again. False if it has thrown, or if the time is up.
bool shared_wait(host_shared_id_t id, enum want want, struct deadline deadline);

#define STRING_BYTES(string) (&(host_types_bytes_t){(uint8_t *)ZSTR_VAL(string), ZSTR_LEN(string)})

bool key_fits(size_t length);

// Adds the keys of a map, or with none those of the registry, to an array, as the host has them.
bool list_keys(host_shared_id_t *map, HashTable *keys);
