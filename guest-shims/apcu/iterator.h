// `APCUIterator`. It lists the entries that match when it is made, and reads each value when it gets there.
#pragma once
#include <php.h>

extern zend_class_entry *apcu_iterator_class;

void apcu_iterator_register(int module_number);

// The keys that an `APCUIterator` matches.
HashTable *apcu_iterator_keys(zend_object *iterator);
