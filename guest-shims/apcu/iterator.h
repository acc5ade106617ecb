// `APCUIterator`. It lists the matching entries when it is constructed, and fetches each value when it reaches it.
#pragma once
#include <php.h>

extern zend_class_entry *apcu_iterator_class;

void apcu_iterator_register(int module_number);

// The keys that an `APCUIterator` matches.
HashTable *apcu_iterator_keys(zend_object *iterator);
