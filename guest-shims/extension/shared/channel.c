// `Channel`, and its results: records whose number is a status, and whose first field is the value.
#include "extension/shared/common.h"
#include <zend_enum.h>

// A full channel, or an empty one, is `BLOCKED`. Whatever the status, there may be an exception.
enum status { OK, BLOCKED, TIMEOUT, CLOSED };

// After a fault: `OK` if it is worth trying again.
static enum status wait_after(host_shared_fault_t fault, host_shared_id_t id, enum want want,
                              struct patience patience) {
    if (fault == HOST_SHARED_FAULT_CLOSED) return CLOSED;
    if (fault != HOST_SHARED_FAULT_AGAIN) return throw_fault(fault), CLOSED;
    if (patience.until == NO_PATIENCE.until) return BLOCKED;
    return shared_wait(id, want, patience) ? OK : TIMEOUT;
}

static enum status send_written(host_shared_id_t id, struct writer *writer, struct patience patience) {
    enum status status = OK;
    for (host_shared_fault_t fault; status == OK; status = wait_after(fault, id, WANT_ROOM, patience)) {
        host_shared_value_t *value = writer_offer(writer);
        if (!value) return CLOSED;
        if (host_shared_send(id, value, &fault)) break;
    }
    return status;
}

static enum status receive(host_shared_id_t id, struct patience patience, zval *result) {
    enum status status = OK;
    for (host_shared_fault_t fault; status == OK; status = wait_after(fault, id, WANT_ITEM, patience)) {
        host_types_bytes_t given;
        if (host_shared_receive(id, &given, &fault)) return take_value(&given, result), OK;
    }
    return status;
}

static void send_one(host_shared_id_t id, zval *value, struct patience patience, zval *result) {
    struct writer writer = writer_for_shared_state();
    if (write_value(&writer, value)) record_new(result, classes.SendResult, send_written(id, &writer, patience));
    writer_free(&writer);
}

static void receive_one(host_shared_id_t id, struct patience patience, zval *result) {
    zval value = {0};
    record_new(result, classes.RecvResult, receive(id, patience, &value))->fields[0] = value;
}

METHOD(Shared_Channel, __construct) {
    zend_long capacity;
    TAKE("l", &capacity);
    if (capacity < 1) RETURN_THROWING(TypeException, "$capacity must be greater than 0");
    shared_create(THIS, (host_shared_design_t){HOST_SHARED_DESIGN_CHANNEL, {.channel = capacity}});
}

METHOD(Shared_Channel, send) {
    zval *value;
    TAKE("z", &value);
    send_one(SHARED_ID, value, ENDLESS_PATIENCE, return_value);
}

METHOD(Shared_Channel, trySend) {
    zval *value;
    TAKE("z", &value);
    send_one(SHARED_ID, value, NO_PATIENCE, return_value);
}

METHOD(Shared_Channel, sendTimeout) {
    zval *value;
    zend_long milliseconds;
    struct patience patience;
    TAKE("zl", &value, &milliseconds);
    if (patience_of_milliseconds(milliseconds, &patience)) send_one(SHARED_ID, value, patience, return_value);
}

METHOD(Shared_Channel, sendMany) {
    HashTable *values;
    zend_long milliseconds, sent = 0;
    struct patience patience;
    TAKE("hl", &values, &milliseconds);
    if (!patience_of_milliseconds(milliseconds, &patience)) RETURN_THROWS();
    // The first round only sees that all can be sent.
    for (int round = 0; round < 2 && !EG(exception); round++) {
        ZEND_HASH_FOREACH_VAL(values, zval * value) {
            struct writer writer = writer_for_shared_state();
            bool goes_on =
                write_value(&writer, value) && (round == 0 || send_written(SHARED_ID, &writer, patience) == OK);
            writer_free(&writer);
            if (!goes_on) break;
            sent += round;
        }
        ZEND_HASH_FOREACH_END();
    }
    RETURN_LONG(sent);
}

METHOD(Shared_Channel, recv) {
    TAKE_NOTHING();
    receive_one(SHARED_ID, ENDLESS_PATIENCE, return_value);
}

METHOD(Shared_Channel, tryRecv) {
    TAKE_NOTHING();
    receive_one(SHARED_ID, NO_PATIENCE, return_value);
}

METHOD(Shared_Channel, recvTimeout) {
    zend_long milliseconds;
    struct patience patience;
    TAKE("l", &milliseconds);
    if (patience_of_milliseconds(milliseconds, &patience)) receive_one(SHARED_ID, patience, return_value);
}

METHOD(Shared_Channel, recvMany) {
    zend_long most, milliseconds;
    struct patience patience;
    TAKE("ll", &most, &milliseconds);
    if (most < 0) RETURN_THROWING(TypeException, "$max must not be negative");
    if (!patience_of_milliseconds(milliseconds, &patience)) RETURN_THROWS();
    array_init(return_value);
    // It waits only for the first: a cancellation in a later wait would lose those that it has taken.
    for (zval value; most > 0 && receive(SHARED_ID, patience, &value) == OK; most--, patience = NO_PATIENCE)
        add_next_index_zval(return_value, &value);
}

METHOD(Shared_Channel, close) {
    TAKE_NOTHING();
    bool was_open;
    if (SHARED(host_shared_close(SHARED_ID, &was_open, &fault))) RETURN_BOOL(was_open);
}

METHOD(Shared_Channel, isClosed) {
    TAKE_NOTHING();
    host_shared_extent_t extent;
    if (SHARED(host_shared_measure(SHARED_ID, &extent, &fault))) RETURN_BOOL(extent.is_closed);
}

METHOD(Shared_Channel, count) {
    TAKE_NOTHING();
    host_shared_extent_t extent;
    if (SHARED(host_shared_measure(SHARED_ID, &extent, &fault))) RETURN_LONG(extent.count);
}

ALIAS(Shared_Map, count, Shared_Channel, count)

#define TEST(send_name, receive_name, status)      \
    METHOD(Shared_Channel_SendResult, send_name) { \
        TAKE_NOTHING();                            \
        RETURN_BOOL(RECORD->number == status);     \
    }                                              \
    ALIAS(Shared_Channel_RecvResult, receive_name, Shared_Channel_SendResult, send_name)

PRIVATE_CONSTRUCTOR(Shared_Channel_SendResult)
PRIVATE_CONSTRUCTOR(Shared_Channel_RecvResult)
TEST(isOk, isOk, OK)
TEST(isFull, isEmpty, BLOCKED)
TEST(isTimeout, isTimeout, TIMEOUT)
TEST(isClosed, isClosed, CLOSED)

static const char *const send_statuses[] = {"Ok", "Full", "Timeout", "Closed"};
static const char *const receive_statuses[] = {"Ok", "Empty", "Timeout", "Closed"};

METHOD(Shared_Channel_SendResult, status) {
    TAKE_NOTHING();
    RETURN_OBJ_COPY(zend_enum_get_case_cstr(classes.SendStatus, send_statuses[RECORD->number]));
}

METHOD(Shared_Channel_RecvResult, status) {
    TAKE_NOTHING();
    RETURN_OBJ_COPY(zend_enum_get_case_cstr(classes.RecvStatus, receive_statuses[RECORD->number]));
}

METHOD(Shared_Channel_RecvResult, value) {
    TAKE_NOTHING();
    if (RECORD->number == OK) RETURN_COPY(&RECORD->fields[0]);
    THROW(SharedException, "Nothing was received: the status is %s", receive_statuses[RECORD->number]);
}

METHOD(Shared_Channel_RecvResult, valueOr) {
    zval *otherwise;
    TAKE("z", &otherwise);
    RETURN_COPY(RECORD->number == OK ? &RECORD->fields[0] : otherwise);
}
