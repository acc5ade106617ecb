// Attributes whose `before` and `after` run around a call.
#pragma once
#include "extension/calls/open_calls.h"

// The classes that are registered are the script's, and so all of a worker's requests have them.
bool decorators_exist(void);
zend_class_entry *decorators_find(zend_string *lower_case_name);
void decorators_forget(void);

// Each leaves an exception pending if a decorator has thrown one.
void decorators_enter(struct call *call, zend_execute_data *frame);
void decorators_leave(struct call *call, zend_execute_data *frame);
