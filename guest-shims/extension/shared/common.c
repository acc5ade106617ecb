#include "extension/shared/common.h"
#include "base/settings.h"

// This keeps a key within one call to the host, whose own limit may be lower.
enum { MAX_KEY_BYTES = 1 << 20 };

bool throw_shared_error(host_shared_fault_t error) {
    switch (error) {
    case HOST_SHARED_FAULT_AGAIN:
        return THROW(ContentionException, "The lock is held");
    case HOST_SHARED_FAULT_CLOSED:
        return THROW(ClosedException, "The channel is closed");
    case HOST_SHARED_FAULT_POISONED:
        return THROW(PoisonedException, "Its factory has failed, and is not tried again");
    case HOST_SHARED_FAULT_REENTERED:
        return THROW(DeadlockException, "This request has the lock already, and would wait for itself");
    case HOST_SHARED_FAULT_CYCLE:
        return THROW(CycleException, "The map would hold itself, or the value is too deep to tell");
    case HOST_SHARED_FAULT_TOO_LARGE:
        return THROW(ValueTooLargeException, "It is larger than shared_max_value_size");
    case HOST_SHARED_FAULT_NO_ROOM:
        return THROW(CapacityException, "The map is full, or shared state has reached a limit that the log names");
    default:
        return THROW(StaleHandleException, "The shared object is gone");
    }
}

bool shared_create(zend_object *handle, host_shared_design_t design) {
    host_shared_id_t id;
    if (!SHARED(host_shared_create(&design, &id, &error))) return false;
    handle_attach(handle, id);
    return true;
}

bool deadline_of_milliseconds(zend_long milliseconds, struct deadline *deadline) {
    if (milliseconds <= 0) return THROW(TypeException, "$ms must be greater than 0");
    *deadline = deadline_after(to_nanoseconds(milliseconds / 1000, milliseconds % 1000 * 1000000));
    return true;
}

bool shared_wait(host_shared_id_t id, enum want want, struct deadline deadline) {
    if (deadline.until <= zend_hrtime()) return false;
    // An async task always shares its wait. Otherwise it could keep its worker from the queued task that would free the
    // lock.
    enum wait_kind kind = want == WANT_LOCK && !settings_is_async_worker() ? WAIT_LOCK : WAIT_SHARED;
    if (WAIT_UNTIL(deadline, kind, host_shared_wait(id, want == WANT_ROOM, timeout, share, &error))) return true;
    if (!EG(exception) && errno == EBUSY) THROW(DeadlockException, "Locks are waiting for each other");
    return false;
}

bool key_fits(size_t length) {
    return length <= MAX_KEY_BYTES || THROW(ValueTooLargeException, "The key is larger than %d bytes", MAX_KEY_BYTES);
}

bool list_keys(host_shared_id_t *map, HashTable *keys) {
    host_types_bytes_t last = {0};
    for (host_shared_list_bytes_t some; SHARED(host_shared_keys(map, &last, &some, &error));) {
        if (some.len == 0) return true;
        for (size_t i = 0; i < some.len; i++) {
            zval key;
            ZVAL_STRINGL(&key, (char *)some.ptr[i].ptr, some.ptr[i].len);
            zend_hash_next_index_insert(keys, &key);
            last = (host_types_bytes_t){(uint8_t *)Z_STRVAL(key), Z_STRLEN(key)};
        }
        host_shared_list_bytes_free(&some);
    }
    return false;
}
