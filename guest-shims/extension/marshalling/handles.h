// Handles: the PHP objects that stand for the host's shared objects. The instance holds a reference to a shared object
// for as long as it has a handle to it.
#pragma once
#include "extension/record.h"
#include "host.h"

// In a method, the id of the shared object behind `$this`.
#define SHARED_ID (RECORD->number)

enum { HANDLE_KINDS = 8 };

// The index of the object's class among the shared classes, or -1 if the object is not a handle.
int handle_kind(const zend_object *object);
zend_class_entry *handle_class(int kind);

// Make a new handle, or an existing one, refer to a shared object whose id the host has just returned.
void handle_new(zval *result, zend_class_entry *class, host_shared_id_t id);
void handle_attach(zend_object *object, host_shared_id_t id);

void handles_install(void);
