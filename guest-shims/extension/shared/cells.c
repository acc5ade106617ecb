#include "extension/shared/cells.h"
#include "extension/callback.h"
#include "extension/shared/common.h"
#include <zend_enum.h>

// Returns false if it has thrown, or if the deadline has passed.
static bool lock(host_shared_id_t id, struct deadline deadline, host_shared_option_bytes_t *value) {
    for (host_shared_fault_t error; !host_shared_lock(id, deadline.until > 0, value, &error);) {
        if (error != HOST_SHARED_FAULT_AGAIN) return throw_shared_error(error);
        if (!shared_wait(id, WANT_LOCK, deadline)) return false;
    }
    return true;
}

// Whether the request is being unwound by a limit, a disconnection or `exit`, as opposed to an exception.
static bool is_being_stopped(void) {
    return EG(exception) && zend_is_unwind_exit(EG(exception));
}

// Unlocks, and stores `value` unless it is NULL or cannot be marshalled. Returns whether it was stored.
static bool unlock(host_shared_id_t id, zval *value) {
    struct writer writer = writer_for_shared_state();
    host_shared_value_t *staged = value && write_value(&writer, value) ? writer_stage(&writer) : NULL;
    bool is_stored = SHARED(host_shared_unlock(id, staged, !staged && !is_being_stopped(), &error)) && staged;
    writer_free(&writer);
    return is_stored;
}

static bool is_of(zval *value, zend_class_entry *class) {
    if (!class || (Z_TYPE_P(value) == IS_OBJECT && instanceof_function(Z_OBJCE_P(value), class))) return true;
    return THROW(TypeException, "Expected %s, but it is %s", ZSTR_VAL(class->name), zend_zval_value_name(value));
}

bool once_get_or_init(host_shared_id_t id, struct callback *factory, zend_class_entry *class, struct deadline deadline,
                      zval *result) {
    host_shared_option_bytes_t value;
    if (!lock(id, deadline, &value)) return false;
    if (value.is_some) {
        take_value(&value.val, result);
        return is_of(result, class);
    }
    return unlock(id, callback_call(factory, result, 0, NULL) && is_of(result, class) ? result : NULL);
}

METHOD(Shared_Once, __construct) {
    zval *mode = NULL;
    PARSE_ARGS("|O", &mode, classes.FailureMode);
    bool poisons = mode && Z_OBJ_P(mode) == zend_enum_get_case_cstr(classes.FailureMode, "Poison");
    shared_create(THIS, (host_shared_design_t){HOST_SHARED_DESIGN_ONCE, {.once = poisons}});
}

METHOD(Shared_Once, getOrInit) {
    struct callback factory;
    PARSE_ARGS("f", CALLBACK(factory));
    once_get_or_init(SHARED_ID, &factory, NULL, NO_DEADLINE, return_value);
}

METHOD(Shared_Once, get) {
    PARSE_NO_ARGS();
    host_shared_option_bytes_t value;
    host_shared_fault_t error;
    bool is_settled = host_shared_peek(SHARED_ID, &value, &error);
    if (is_settled && value.is_some) return take_value(&value.val, return_value);
    if (is_settled || error == HOST_SHARED_FAULT_AGAIN) RETURN_THROWING(UninitializedException, "It has no value yet");
    throw_shared_error(error);
}

static void discard(host_types_bytes_t *given) {
    zval unwanted;
    take_value(given, &unwanted);
    zval_ptr_dtor(&unwanted);
}

METHOD(Shared_Once, trySet) {
    zval *new;
    PARSE_ARGS("z", &new);
    // Check the value before locking, so that one that cannot be stored does not poison the `Once`.
    struct writer trial = writer_for_shared_state();
    bool can_be_stored = write_value(&trial, new);
    writer_free(&trial);
    if (!can_be_stored) RETURN_THROWS();
    host_shared_option_bytes_t old;
    host_shared_fault_t error;
    if (!host_shared_lock(SHARED_ID, false, &old, &error))
        RETURN_BOOL(error != HOST_SHARED_FAULT_AGAIN && error != HOST_SHARED_FAULT_REENTERED &&
                    throw_shared_error(error));
    if (old.is_some) discard(&old.val);
    RETURN_BOOL(!old.is_some && unlock(SHARED_ID, new));
}

METHOD(Shared_Once, status) {
    PARSE_NO_ARGS();
    host_shared_option_bytes_t value;
    host_shared_fault_t error;
    const char *status = "Uninitialized";
    if (!host_shared_peek(SHARED_ID, &value, &error)) {
        status = error == HOST_SHARED_FAULT_AGAIN ? "Pending" : "Poisoned";
    } else if (value.is_some) {
        discard(&value.val);
        status = "Ready";
    }
    RETURN_OBJ_COPY(zend_enum_get_case_cstr(classes.Status, status));
}

METHOD(Shared_Mutex, __construct) {
    zval *initial = &EG(uninitialized_zval);
    PARSE_ARGS("|z", &initial);
    struct writer writer = writer_for_shared_state();
    host_shared_value_t *value = write_value(&writer, initial) ? writer_stage(&writer) : NULL;
    if (value) shared_create(THIS, (host_shared_design_t){HOST_SHARED_DESIGN_MUTEX, {.mutex = *value}});
    writer_free(&writer);
}

// Returns false, without throwing, if the deadline has passed.
static bool with_lock(host_shared_id_t id, struct callback *edit, struct deadline deadline, zval *result) {
    host_shared_option_bytes_t given;
    if (!lock(id, deadline, &given)) return EG(exception);
    zval value;
    take_value(&given.val, &value);
    ZVAL_MAKE_REF(&value);
    callback_call(edit, result, 1, &value);
    unlock(id, is_being_stopped() ? NULL : &value);
    zval_ptr_dtor(&value);
    return true;
}

METHOD(Shared_Mutex, withLock) {
    struct callback edit;
    PARSE_ARGS("f", CALLBACK(edit));
    with_lock(SHARED_ID, &edit, NO_DEADLINE, return_value);
}

METHOD(Shared_Mutex, tryWithLock) {
    struct callback edit;
    PARSE_ARGS("f", CALLBACK(edit));
    if (!with_lock(SHARED_ID, &edit, NO_WAIT, return_value)) throw_shared_error(HOST_SHARED_FAULT_AGAIN);
}

METHOD(Shared_Mutex, withLockTimeout) {
    struct callback edit;
    zend_long milliseconds;
    struct deadline deadline;
    PARSE_ARGS("fl", CALLBACK(edit), &milliseconds);
    if (deadline_of_milliseconds(milliseconds, &deadline) && !with_lock(SHARED_ID, &edit, deadline, return_value))
        THROW(OperationTimeoutException, "The lock was not free within " ZEND_LONG_FMT " ms", milliseconds);
}
