#include "extension/shared/pool.h"
#include "extension/callback.h"
#include "extension/shared/local_pool.h"

// A handle's fields. Its resource is undefined once it is released.
enum { POOL, RESOURCE };

// The fields of a `Stats`, whose number is the pool's maximum size.
enum { IN_USE, IDLE, WAITING };

METHOD(Shared_Pool, __construct) {
    struct callback factory, destroy = {0};
    zend_long max_size = 32, idle_milliseconds = 300000;
    PARSE_ARGS("f|f!ll", CALLBACK(factory), CALLBACK(destroy), &max_size, &idle_milliseconds);
    if (max_size < 1) RETURN_THROWING(TypeException, "$maxSize must be greater than 0");
    if (idle_milliseconds < 0) RETURN_THROWING(TypeException, "$idleTimeoutMs must not be negative");
    local_pool_create(THIS, &factory.call.function_name,
                      ZEND_FCI_INITIALIZED(destroy.call) ? &destroy.call.function_name : NULL, max_size,
                      to_nanoseconds(idle_milliseconds / 1000, idle_milliseconds % 1000 * 1000000));
}

// Returns false if it has thrown, or if the deadline has passed.
static bool take_slot(host_shared_id_t id, struct deadline deadline, host_shared_usage_t *usage) {
    host_shared_slot_step_t step =
        deadline.until > 0 ? HOST_SHARED_SLOT_STEP_ACQUIRE_IN_TURN : HOST_SHARED_SLOT_STEP_ACQUIRE;
    for (host_shared_fault_t error; !host_shared_use_slot(id, step, usage, &error);) {
        if (error != HOST_SHARED_FAULT_AGAIN) return throw_shared_error(error);
        if (!shared_wait(id, WANT_LOCK, deadline)) return false;
    }
    return true;
}

// Acquires a resource, and stores it in `result`. With a `body`, calls that with the resource, stores its result
// instead, and releases the resource. A bailout gives up the slot, because a worker outlives a fatal error.
static bool use(host_shared_id_t id, struct deadline deadline, struct callback *body, zval *result) {
    host_shared_usage_t usage;
    if (!take_slot(id, deadline, &usage)) {
        if (!EG(exception) && deadline.until > 0)
            THROW(OperationTimeoutException, "No slot of the pool was free in time");
        return false;
    }
    zval resource;
    bool has_resource = false;
    zend_try {
        has_resource = local_pool_acquire(id, usage.is_reused, &resource);
        if (has_resource && body) callback_call(body, result, 1, &resource);
    }
    zend_catch {
        local_pool_discard(id);
        zend_bailout();
    }
    zend_end_try();
    if (!has_resource) {
        local_pool_discard(id);
        return false;
    }
    if (body) {
        local_pool_release(id, &resource);
    } else {
        *result = resource;
    }
    return true;
}

static void acquire(zend_object *pool, struct deadline deadline, zval *result) {
    zval resource;
    if (!use(record_of(pool)->number, deadline, NULL, &resource)) return;
    struct record *handle = record_new(result, classes.Handle, record_of(pool)->number);
    ZVAL_OBJ_COPY(&handle->fields[POOL], pool);
    handle->fields[RESOURCE] = resource;
}

METHOD(Shared_Pool, acquire) {
    PARSE_NO_ARGS();
    acquire(THIS, NO_DEADLINE, return_value);
}

METHOD(Shared_Pool, tryAcquire) {
    PARSE_NO_ARGS();
    acquire(THIS, NO_WAIT, return_value);
}

METHOD(Shared_Pool, acquireTimeout) {
    zend_long milliseconds;
    struct deadline deadline;
    PARSE_ARGS("l", &milliseconds);
    if (deadline_of_milliseconds(milliseconds, &deadline)) acquire(THIS, deadline, return_value);
}

METHOD(Shared_Pool, with) {
    struct callback body;
    PARSE_ARGS("f", CALLBACK(body));
    use(SHARED_ID, NO_DEADLINE, &body, return_value);
}

METHOD(Shared_Pool, withTimeout) {
    struct callback body;
    zend_long milliseconds;
    struct deadline deadline;
    PARSE_ARGS("fl", CALLBACK(body), &milliseconds);
    if (deadline_of_milliseconds(milliseconds, &deadline)) use(SHARED_ID, deadline, &body, return_value);
}

METHOD(Shared_Pool, evict) {
    PARSE_NO_ARGS();
    RETURN_LONG(local_pool_evict(SHARED_ID));
}

METHOD(Shared_Pool, stats) {
    PARSE_NO_ARGS();
    host_shared_usage_t usage;
    if (!SHARED(host_shared_use_slot(SHARED_ID, HOST_SHARED_SLOT_STEP_LOOK, &usage, &error))) RETURN_THROWS();
    zval *fields = record_new(return_value, classes.Stats, usage.limit)->fields;
    ZVAL_LONG(&fields[IN_USE], usage.in_use);
    ZVAL_LONG(&fields[IDLE], usage.idle);
    ZVAL_LONG(&fields[WAITING], usage.waiting);
}

static void release(zend_object *object) {
    struct record *handle = record_of(object);
    zval resource = handle->fields[RESOURCE];
    ZVAL_UNDEF(&handle->fields[RESOURCE]);
    if (!Z_ISUNDEF(resource)) local_pool_release(handle->number, &resource);
}

PRIVATE_CONSTRUCTOR(Shared_Pool_Handle)

METHOD(Shared_Pool_Handle, get) {
    PARSE_NO_ARGS();
    if (Z_ISUNDEF(RECORD->fields[RESOURCE])) RETURN_THROWING(StaleHandleException, "The handle has been released");
    RETURN_COPY(&RECORD->fields[RESOURCE]);
}

METHOD(Shared_Pool_Handle, release) {
    PARSE_NO_ARGS();
    release(THIS);
}

#define FIELD(name) Z_LVAL(RECORD->fields[name])
#define STATISTIC(name, RETURN, value) \
    METHOD(Shared_Pool_Stats, name) {  \
        PARSE_NO_ARGS();               \
        RETURN(value);                 \
    }

PRIVATE_CONSTRUCTOR(Shared_Pool_Stats)
STATISTIC(inUse, RETURN_LONG, FIELD(IN_USE))
STATISTIC(idle, RETURN_LONG, FIELD(IDLE))
STATISTIC(waiting, RETURN_LONG, FIELD(WAITING))
STATISTIC(size, RETURN_LONG, FIELD(IN_USE) + FIELD(IDLE))
STATISTIC(maxSize, RETURN_LONG, RECORD->number)
STATISTIC(utilization, RETURN_DOUBLE, (double)FIELD(IN_USE) / RECORD->number)

void pools_install(void) {
    static zend_object_handlers handlers;
    record_adopt(classes.Handle);
    handlers = record_handlers;
    handlers.dtor_obj = release;
    classes.Handle->default_object_handlers = &handlers;
}
