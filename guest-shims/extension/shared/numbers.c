// `Counter`, `Atomic` and `Flag`. Each operation is sequentially consistent, which satisfies any ordering.
#include "extension/shared/common.h"
#include <zend_enum.h>

enum { RELAXED, ACQUIRE, RELEASE, ACQUIRE_AND_RELEASE };

#define ORDERING(variable) &variable, classes.Ordering

static bool is_allowed(zval *ordering, zend_long forbidden) {
    zend_long given = ordering ? Z_LVAL_P(zend_enum_fetch_case_value(Z_OBJ_P(ordering))) : RELAXED;
    if (given != forbidden && given != ACQUIRE_AND_RELEASE) return true;
    return THROW(InvalidOrderingException, "A %s cannot have the ordering %s", forbidden == RELEASE ? "load" : "store",
                 Z_STRVAL_P(zend_enum_fetch_case_name(Z_OBJ_P(ordering))));
}

// Applies an atomic operation, and returns the previous value. Returns 0 if it has thrown.
static int64_t calculate(zend_object *number, host_shared_operation_t operation, int64_t operand, int64_t expected) {
    int64_t old = 0;
    (void)SHARED(host_shared_calculate(record_of(number)->number, operation, operand, expected, &old, &error));
    return old;
}

#define APPLY(operation, operand) calculate(THIS, HOST_SHARED_OPERATION_##operation, operand, 0)
#define SWAP_IF(expected, new) (calculate(THIS, HOST_SHARED_OPERATION_SWAP_IF_EXPECTED, new, expected) == (expected))

METHOD(Shared_Counter, __construct) {
    zend_long initial = 0;
    PARSE_ARGS("|l", &initial);
    uint8_t kind = THIS->ce == classes.Atomic ? HOST_SHARED_DESIGN_ATOMIC : HOST_SHARED_DESIGN_COUNTER;
    shared_create(THIS, (host_shared_design_t){kind, {.counter = initial}});
}

METHOD(Shared_Counter, get) {
    PARSE_NO_ARGS();
    RETURN_LONG(APPLY(LOAD, 0));
}

METHOD(Shared_Counter, set) {
    zend_long value;
    PARSE_ARGS("l", &value);
    RETURN_LONG(APPLY(SWAP, value));
}

METHOD(Shared_Counter, add) {
    zend_long delta = 1;
    PARSE_ARGS("|l", &delta);
    RETURN_LONG((zend_ulong)APPLY(ADD, delta) + delta);
}

METHOD(Shared_Counter, compareAndSet) {
    zend_long expected, new;
    PARSE_ARGS("ll", &expected, &new);
    RETURN_BOOL(SWAP_IF(expected, new));
}

ALIAS(Shared_Atomic, __construct, Shared_Counter, __construct)

METHOD(Shared_Atomic, load) {
    zval *ordering = NULL;
    PARSE_ARGS("|O", ORDERING(ordering));
    if (is_allowed(ordering, RELEASE)) RETURN_LONG(APPLY(LOAD, 0));
}

METHOD(Shared_Atomic, store) {
    zend_long value;
    zval *ordering = NULL;
    PARSE_ARGS("l|O", &value, ORDERING(ordering));
    if (is_allowed(ordering, ACQUIRE)) APPLY(SWAP, value);
}

METHOD(Shared_Atomic, compareAndSet) {
    zend_long expected, new;
    zval *success, *failure = NULL;
    PARSE_ARGS("ll|OO", &expected, &new, ORDERING(success), ORDERING(failure));
    if (is_allowed(failure, RELEASE)) RETURN_BOOL(SWAP_IF(expected, new));
}

#define CHANGE(name, operation, sign)                            \
    METHOD(Shared_Atomic, name) {                                \
        zend_long operand;                                       \
        zval *ordering;                                          \
        PARSE_ARGS("l|O", &operand, ORDERING(ordering));         \
        RETURN_LONG(APPLY(operation, sign(zend_ulong) operand)); \
    }

CHANGE(swap, SWAP, +)
CHANGE(fetchAdd, ADD, +)
CHANGE(fetchSub, ADD, -)
CHANGE(fetchAnd, BIT_AND, +)
CHANGE(fetchOr, BIT_OR, +)
CHANGE(fetchXor, BIT_XOR, +)

METHOD(Shared_Flag, __construct) {
    bool initial = false;
    PARSE_ARGS("|b", &initial);
    shared_create(THIS, (host_shared_design_t){HOST_SHARED_DESIGN_FLAG, {.flag = initial}});
}

METHOD(Shared_Flag, load) {
    zval *ordering = NULL;
    PARSE_ARGS("|O", ORDERING(ordering));
    if (is_allowed(ordering, RELEASE)) RETURN_BOOL(APPLY(LOAD, 0));
}

METHOD(Shared_Flag, store) {
    bool value;
    zval *ordering = NULL;
    PARSE_ARGS("b|O", &value, ORDERING(ordering));
    if (is_allowed(ordering, ACQUIRE)) APPLY(SWAP, value);
}

METHOD(Shared_Flag, swap) {
    bool value;
    zval *ordering;
    PARSE_ARGS("b|O", &value, ORDERING(ordering));
    RETURN_BOOL(APPLY(SWAP, value));
}

METHOD(Shared_Flag, compareAndSet) {
    bool expected, new;
    zval *success, *failure = NULL;
    PARSE_ARGS("bb|OO", &expected, &new, ORDERING(success), ORDERING(failure));
    if (is_allowed(failure, RELEASE)) RETURN_BOOL(SWAP_IF(expected, new));
}
