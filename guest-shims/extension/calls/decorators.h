// Decorators: attributes whose `before()` and `after()` methods run around a call.
#pragma once
#include "extension/calls/open_calls.h"

// Registered classes belong to the script, so all requests of a worker share them.
bool decorators_exist(void);
zend_class_entry *decorators_find(zend_string *lower_case_name);
void decorators_forget(void);

// Each leaves an exception pending if a decorator has thrown one.
void decorators_enter(struct call *call, zend_execute_data *frame);
void decorators_leave(struct call *call, zend_execute_data *frame);
