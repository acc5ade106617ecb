// PHP values in the cache that the host keeps for the tenant.
#pragma once
#include "host.h"
#include <php.h>

#define ONLY_IF(condition) (&(host_cache_condition_t){.tag = HOST_CACHE_CONDITION_##condition})

bool apcu_is_enabled(void);

// Stores a value if the condition holds and there is room. With `seconds` NULL, an entry keeps its lifetime.
bool apcu_put(zend_string *key, zval *value, const zend_long *seconds, host_cache_condition_t *condition);

// Replaces the integer `old` with `new`, atomically. Returns false if the entry has any other value.
bool apcu_compare_and_swap(zend_string *key, zend_long old, zend_long new);

// These three return false if there is no such entry.
bool apcu_fetch(const char *key, size_t length, zval *value);
bool apcu_exists(const char *key, size_t length, zval *result);
bool apcu_delete(const char *key, size_t length);

// Calls `visit` for each entry whose key is at least `first`, in order, until it returns false.
void apcu_walk(const char *first, size_t length, bool (*visit)(const host_cache_entry_t *entry, void *context),
               void *context);

// Lists an entry's fields in an array. APCu's functions differ in what they call the key's field.
void apcu_describe(const host_cache_entry_t *entry, const char *name_of_key, zval *fields);
