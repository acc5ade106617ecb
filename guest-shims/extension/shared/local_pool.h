// What one instance has of a pool: its callables, and its idle resources. The host only counts slots.
//
// A depot is a record, whose number is how long a resource may idle, in nanoseconds.
#pragma once
#include "extension/shared/common.h"

// Makes the host's pool for a handle that is being constructed, and this instance's depot. False if it has thrown.
bool local_pool_create(zend_object *pool, zval *factory, zval *destroy, uint64_t max_size, uint64_t idle_nanoseconds);

// Gives the resource for a slot that has just been acquired. False if it has thrown.
bool local_pool_acquire(host_shared_id_t pool, bool is_reused, zval *resource);

// Takes over a resource, and releases its slot. It runs no PHP code.
void local_pool_release(host_shared_id_t pool, zval *resource);

// Destroys the idle resources, and gives their number.
zend_long local_pool_evict(host_shared_id_t pool);

// Gives up a slot whose resource is lost.
void local_pool_discard(host_shared_id_t pool);

// Destroys all idle resources, as the script ends.
void local_pools_close(void);

// For a worker, as each request ends.
void local_pools_trim(void);

// Whether a deploy has changed the file of the pool's closures, which this instance has yet to load.
bool local_pool_is_outdated(host_shared_id_t pool);
