// APCu's interface, over the cache that the host keeps for the tenant.
#pragma once
#include "base/errors.h"
#include <php.h>

// False if there is no such entry. The key is raw, as the host gives it.
bool apcu_fetch(const char *key, size_t length, zval *value);

// Calls `visit` for each entry whose key is at least `first`, until it gives false.
void apcu_walk(const char *first, size_t length, bool (*visit)(const host_cache_entry_t *entry, void *context),
               void *context);

// An entry's fields as an array. The name of the key's differs between APCu's functions.
void apcu_describe(const host_cache_entry_t *entry, const char *name_of_key, zval *fields);

extern zend_class_entry *apcu_iterator_class;
void apcu_iterator_register(int module_number);
// The keys that an `APCUIterator` matches.
HashTable *apcu_iterator_keys(zend_object *iterator);
