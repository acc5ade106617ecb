// `APCUIterator`. It lists the matching entries when it is rewound, and fetches each value when it reaches it.
#pragma once
#include <php.h>

extern zend_class_entry *apcu_iterator_class;

void apcu_iterator_register(int module_number);

// Deletes the entries that an `APCUIterator` matches. Returns false if it has thrown.
bool apcu_iterator_delete(zend_object *iterator);
