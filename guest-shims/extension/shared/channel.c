// `Channel`, and its results: records whose number is a status, and whose first field is the value.
#include "extension/shared/common.h"
#include <zend_enum.h>

// A full channel, or an empty one, is `BLOCKED`. Whatever the status, there may be an exception.
enum status { OK, BLOCKED, TIMEOUT, CLOSED };

// Waits after a failed send or receive. Returns `OK` if the operation is worth retrying.
static enum status wait_after(host_shared_fault_t error, host_shared_id_t id, enum want want,
                              struct deadline deadline) {
    if (error == HOST_SHARED_FAULT_CLOSED) return CLOSED;
    if (error != HOST_SHARED_FAULT_AGAIN) {
        throw_shared_error(error);
        return CLOSED;
    }
    if (deadline.until == NO_WAIT.until) return BLOCKED;
    return shared_wait(id, want, deadline) ? OK : TIMEOUT;
}

static enum status send_written(host_shared_id_t id, struct writer *writer, struct deadline deadline) {
    enum status status = OK;
    for (host_shared_fault_t error; status == OK; status = wait_after(error, id, WANT_ROOM, deadline)) {
        host_shared_value_t *value = writer_stage(writer);
        if (!value) return CLOSED;
        if (host_shared_send(id, value, &error)) break;
    }
    return status;
}

static enum status receive(host_shared_id_t id, struct deadline deadline, zval *result) {
    enum status status = OK;
    for (host_shared_fault_t error; status == OK; status = wait_after(error, id, WANT_ITEM, deadline)) {
        host_types_bytes_t given;
        if (host_shared_receive(id, &given, &error)) {
            take_value(&given, result);
            return OK;
        }
    }
    return status;
}

static void send_one(host_shared_id_t id, zval *value, struct deadline deadline, zval *result) {
    struct writer writer = writer_for_shared_state();
    if (write_value(&writer, value)) record_new(result, classes.SendResult, send_written(id, &writer, deadline));
    writer_free(&writer);
}

static void receive_one(host_shared_id_t id, struct deadline deadline, zval *result) {
    zval value = {0};
    record_new(result, classes.RecvResult, receive(id, deadline, &value))->fields[0] = value;
}

METHOD(Shared_Channel, __construct) {
    zend_long capacity;
    PARSE_ARGS("l", &capacity);
    if (capacity < 1) RETURN_THROWING(TypeException, "$capacity must be greater than 0");
    shared_create(THIS, (host_shared_design_t){HOST_SHARED_DESIGN_CHANNEL, {.channel = capacity}});
}

METHOD(Shared_Channel, send) {
    zval *value;
    PARSE_ARGS("z", &value);
    send_one(SHARED_ID, value, NO_DEADLINE, return_value);
}

METHOD(Shared_Channel, trySend) {
    zval *value;
    PARSE_ARGS("z", &value);
    send_one(SHARED_ID, value, NO_WAIT, return_value);
}

METHOD(Shared_Channel, sendTimeout) {
    zval *value;
    zend_long milliseconds;
    struct deadline deadline;
    PARSE_ARGS("zl", &value, &milliseconds);
    if (deadline_of_milliseconds(milliseconds, &deadline)) send_one(SHARED_ID, value, deadline, return_value);
}

METHOD(Shared_Channel, sendMany) {
    HashTable *values;
    zend_long milliseconds, sent = 0;
    struct deadline deadline;
    PARSE_ARGS("hl", &values, &milliseconds);
    if (!deadline_of_milliseconds(milliseconds, &deadline)) RETURN_THROWS();
    // The first round only checks that all the values can be marshalled.
    for (int round = 0; round < 2 && !EG(exception); round++) {
        ZEND_HASH_FOREACH_VAL(values, zval * value) {
            struct writer writer = writer_for_shared_state();
            bool keep_going =
                write_value(&writer, value) && (round == 0 || send_written(SHARED_ID, &writer, deadline) == OK);
            writer_free(&writer);
            if (!keep_going) break;
            sent += round;
        }
        ZEND_HASH_FOREACH_END();
    }
    RETURN_LONG(sent);
}

METHOD(Shared_Channel, recv) {
    PARSE_NO_ARGS();
    receive_one(SHARED_ID, NO_DEADLINE, return_value);
}

METHOD(Shared_Channel, tryRecv) {
    PARSE_NO_ARGS();
    receive_one(SHARED_ID, NO_WAIT, return_value);
}

METHOD(Shared_Channel, recvTimeout) {
    zend_long milliseconds;
    struct deadline deadline;
    PARSE_ARGS("l", &milliseconds);
    if (deadline_of_milliseconds(milliseconds, &deadline)) receive_one(SHARED_ID, deadline, return_value);
}

METHOD(Shared_Channel, recvMany) {
    zend_long most, milliseconds;
    struct deadline deadline;
    PARSE_ARGS("ll", &most, &milliseconds);
    if (most < 0) RETURN_THROWING(TypeException, "$max must not be negative");
    if (!deadline_of_milliseconds(milliseconds, &deadline)) RETURN_THROWS();
    array_init(return_value);
    // Wait only for the first item. A cancellation during a later wait would lose those already received.
    for (zval value; most > 0 && receive(SHARED_ID, deadline, &value) == OK; most--, deadline = NO_WAIT)
        add_next_index_zval(return_value, &value);
}

METHOD(Shared_Channel, close) {
    PARSE_NO_ARGS();
    bool was_open;
    if (SHARED(host_shared_close(SHARED_ID, &was_open, &error))) RETURN_BOOL(was_open);
}

METHOD(Shared_Channel, isClosed) {
    PARSE_NO_ARGS();
    host_shared_extent_t extent;
    if (SHARED(host_shared_measure(SHARED_ID, &extent, &error))) RETURN_BOOL(extent.is_closed);
}

METHOD(Shared_Channel, count) {
    PARSE_NO_ARGS();
    host_shared_extent_t extent;
    if (SHARED(host_shared_measure(SHARED_ID, &extent, &error))) RETURN_LONG(extent.count);
}

ALIAS(Shared_Map, count, Shared_Channel, count)

#define TEST(send_name, receive_name, status)      \
    METHOD(Shared_Channel_SendResult, send_name) { \
        PARSE_NO_ARGS();                           \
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
    PARSE_NO_ARGS();
    RETURN_OBJ_COPY(zend_enum_get_case_cstr(classes.SendStatus, send_statuses[RECORD->number]));
}

METHOD(Shared_Channel_RecvResult, status) {
    PARSE_NO_ARGS();
    RETURN_OBJ_COPY(zend_enum_get_case_cstr(classes.RecvStatus, receive_statuses[RECORD->number]));
}

METHOD(Shared_Channel_RecvResult, value) {
    PARSE_NO_ARGS();
    if (RECORD->number == OK) RETURN_COPY(&RECORD->fields[0]);
    THROW(SharedException, "Nothing was received: the status is %s", receive_statuses[RECORD->number]);
}

METHOD(Shared_Channel_RecvResult, valueOr) {
    zval *otherwise;
    PARSE_ARGS("z", &otherwise);
    RETURN_COPY(RECORD->number == OK ? &RECORD->fields[0] : otherwise);
}
