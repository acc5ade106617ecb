// What the classes of `OxPHP\Shared` have in common. A function that gives false has thrown, unless it says otherwise.
#pragma once
#include "extension/callback.h"
#include "extension/crossing/handles.h"
#include "extension/crossing/values.h"
#include "extension/patience.h"

bool throw_fault(host_shared_fault_t fault);

// Calls an import, which must be given `&fault`.
#define SHARED(call)                  \
    ({                                \
        host_shared_fault_t fault;    \
        (call) || throw_fault(fault); \
    })

// Makes the host's object for a handle that is being constructed.
bool shared_create(zend_object *handle, host_shared_design_t design);

// Of an `int $ms`.
bool patience_of_milliseconds(zend_long milliseconds, struct patience *patience);

enum want { WANT_LOCK, WANT_ITEM, WANT_ROOM };

// Waits until it is worth trying again. False if it has thrown, or if the time is up.
bool shared_wait(host_shared_id_t id, enum want want, struct patience patience);

// Gives the value of a once. If it has none, that is what the factory returns, which must be a `class` if one is given.
// False if it has thrown, or if the time is up.
bool once_get_or_init(host_shared_id_t id, struct callback *factory, zend_class_entry *class, struct patience patience,
                      zval *result);

#define STRING_BYTES(string) (&(host_types_bytes_t){(uint8_t *)ZSTR_VAL(string), ZSTR_LEN(string)})

bool key_fits(size_t length);

// Adds the keys of a map, or with none those of the registry, to an array, as the host has them.
bool list_keys(host_shared_id_t *map, HashTable *keys);

void pools_install(void);
