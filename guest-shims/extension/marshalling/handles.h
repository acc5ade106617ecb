// The PHP objects that stand for the host's shared objects. The instance holds one for as long as it has a handle.
#pragma once
#include "extension/record.h"
#include "host.h"

// The id of a method's object.
#define SHARED_ID (RECORD->number)

enum { HANDLE_KINDS = 8 };

// A number for the object's class, or -1 if it is no handle.
int handle_kind(const zend_object *object);
zend_class_entry *handle_class(int kind);

// For an object that the host has just given.
void handle_new(zval *result, zend_class_entry *class, host_shared_id_t id);
void handle_attach(zend_object *object, host_shared_id_t id);

void handles_install(void);
