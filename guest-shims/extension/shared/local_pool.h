// One instance's part of a shared `Pool`: the factory, the destructor and the idle resources. Resources cannot move
// between instances, so the host only counts slots.
//
// A local pool is a record whose number is the idle timeout, in nanoseconds.
#pragma once
#include "extension/shared/common.h"

// Creates the host's pool for a handle that is being constructed, and the local pool. Returns false if it has thrown.
bool local_pool_create(zend_object *pool, zval *factory, zval *destroy, uint64_t max_size, uint64_t idle_nanoseconds);

// Gets an idle or a new resource for a slot that has just been acquired. Returns false if it has thrown.
bool local_pool_acquire(host_shared_id_t pool, bool is_reused, zval *resource);

// Takes ownership of a resource, and releases its slot. Runs no PHP code.
void local_pool_release(host_shared_id_t pool, zval *resource);

// Destroys the idle resources, and returns how many there were.
zend_long local_pool_evict(host_shared_id_t pool);

// Gives up a slot whose resource is lost.
void local_pool_discard(host_shared_id_t pool);

// Destroys all idle resources, as the script ends.
void local_pools_close(void);

// Destroys the expired resources, or in snapshot mode all idle ones. Call it as each of a worker's requests ends.
void local_pools_trim(void);

// Whether the file of the pool's closures has changed before this instance could load them.
bool local_pool_is_outdated(host_shared_id_t pool);
