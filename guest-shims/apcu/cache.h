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

// These return false if there is no such entry. Only `apcu_fetch` counts as a hit or a miss. The entry that
// `apcu_describe` fills in has no key, and need not be freed.
bool apcu_fetch(zend_string *key, zval *value);
bool apcu_peek(zend_string *key, zval *value);
bool apcu_describe(zend_string *key, host_cache_entry_t *entry);
bool apcu_delete(zend_string *key);

// Waits for the lock on a key. Returns `busy` only if the wait was interrupted.
host_cache_lock_outcome_t apcu_lock(zend_string *key);
void apcu_unlock(zend_string *key);

// Calls `visit` for each entry, in the order of their keys.
void apcu_walk(void (*visit)(const host_cache_entry_t *entry, void *context), void *context);

host_cache_totals_t apcu_measure(void);
