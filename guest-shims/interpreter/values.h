// Reading, copying and releasing operands without a call.
#pragma once
#include "interpreter/machine.h"

// The answer of a test that may have to be left to PHP.
enum answer { NO, YES, UNKNOWN };

INLINE zval *dereferenced(zval *value) {
    return UNEXPECTED(Z_ISREF_P(value)) ? Z_REFVAL_P(value) : value;
}

// The operand's value if it has this type, or else NULL. Only a variable's reference is followed: a temporary's would
// have to be released.
INLINE zval *with_type(zval *value, enum kind kind, uint8_t type) {
    if (EXPECTED(Z_TYPE_P(value) == type)) return value;
    if (kind != VARIABLE || !Z_ISREF_P(value) || Z_TYPE_P(Z_REFVAL_P(value)) != type) return NULL;
    return Z_REFVAL_P(value);
}

// The operand's value. NULL for an undefined variable, which is a warning, and for a reference in a temporary.
INLINE zval *readable(zval *value, enum kind kind) {
    if (kind == CONSTANT) return value;
    if (UNEXPECTED(Z_ISREF_P(value))) return kind == VARIABLE ? Z_REFVAL_P(value) : NULL;
    return kind == VARIABLE && UNEXPECTED(Z_ISUNDEF_P(value)) ? NULL : value;
}

// This writes all 64 bits, since a processor stalls on a wide load of what a narrow store has just written.
INLINE void set_pointer(zval *to, const void *pointer, uint32_t type_info) {
    Z_LVAL_P(to) = (uintptr_t)pointer;
    Z_TYPE_INFO_P(to) = type_info;
}

// Moves a temporary's value, and copies any other.
INLINE void store(zval *to, const zval *from, enum kind kind) {
    uint32_t type_info = Z_TYPE_INFO_P(from);
    uint64_t bits = Z_LVAL_P(from);
    Z_LVAL_P(to) = bits;
    Z_TYPE_INFO_P(to) = type_info;
    if (kind != TEMPORARY && Z_TYPE_INFO_REFCOUNTED(type_info)) GC_ADDREF((zend_refcounted *)(uintptr_t)bits);
}

INLINE void copy_dereferenced(zval *to, zval *from) {
    store(to, dereferenced(from), VARIABLE);
}

// Whether `drop` may be called on the operand: it does not hold the value's last reference.
INLINE bool can_drop(const zval *value, enum kind kind) {
    return kind != TEMPORARY || !Z_REFCOUNTED_P(value) || Z_REFCOUNT_P(value) > 1;
}

// The same for two operands, which may hold the same value.
INLINE bool can_drop_both(const zval *first, enum kind kind1, const zval *second, enum kind kind2) {
    if (kind1 == TEMPORARY && kind2 == TEMPORARY && Z_REFCOUNTED_P(first) &&
        Z_COUNTED_P(first) == Z_COUNTED_P(second)) {
        return Z_REFCOUNT_P(first) > 2;
    }
    return can_drop(first, kind1) && can_drop(second, kind2);
}

INLINE void drop(zval *value, enum kind kind) {
    if (kind == TEMPORARY && Z_REFCOUNTED_P(value)) Z_DELREF_P(value);
}

// What the opcode must release of this operand, or NULL.
INLINE zend_refcounted *owned(const zval *value, enum kind kind) {
    return kind == TEMPORARY && Z_REFCOUNTED_P(value) ? Z_COUNTED_P(value) : NULL;
}

// Ends an opcode by releasing what `owned` gave.
INLINE enum outcome release_and_advance(struct machine *vm, zend_refcounted *counted) {
    if (!counted || GC_DELREF(counted) != 0) return advance(vm, 1);
    vm->garbage = counted;
    return MUST_RELEASE;
}

// Where an assignment to `variable` goes. NULL for a reference to a typed property, whose type must be checked.
INLINE zval *assignable(zval *variable) {
    if (EXPECTED(!Z_ISREF_P(variable))) return variable;
    return ZEND_REF_HAS_TYPE_SOURCES(Z_REF_P(variable)) ? NULL : Z_REFVAL_P(variable);
}

// Ends an opcode by assigning to what `assignable` gave. `length` is 2 if an OP_DATA follows.
INLINE enum outcome assign_and_advance(struct machine *vm, zval *target, const zval *value, enum kind kind,
                                       int length) {
    if (!Z_REFCOUNTED_P(target)) {
        store(target, value, kind);
        return advance(vm, length);
    }
    zend_refcounted *old = Z_COUNTED_P(target);
    store(target, value, kind);
    if (GC_DELREF(old) != 0 && !GC_MAY_LEAK(old)) return advance(vm, length);
    vm->garbage = old;
    return MUST_RELEASE;
}

INLINE uint64_t word_at(const char *bytes) {
    uint64_t word;
    __builtin_memcpy(&word, bytes, sizeof word);
    return word;
}

INLINE enum answer have_same_bytes(const zend_string *first, const zend_string *second) {
    size_t left = ZSTR_LEN(first);
    if (left != ZSTR_LEN(second)) return NO;
    if (left > MAX_TURNS * 8) return UNKNOWN;
    KEEP_LOOP_SMALL
    for (; left >= 8; left -= 8) {
        if (word_at(ZSTR_VAL(first) + left - 8) != word_at(ZSTR_VAL(second) + left - 8)) return NO;
    }
    // This word starts in the strings' headers, whose bytes are shifted out. Reading past the end could trap.
    uint64_t difference = word_at(ZSTR_VAL(first) + left - 8) ^ word_at(ZSTR_VAL(second) + left - 8);
    return difference >> 8 >> (56 - left * 8) == 0;
}

// The value as a boolean. It is UNKNOWN for an undefined variable, a reference and an object that casts itself.
INLINE enum answer truth_of(const zval *value) {
    uint8_t type = Z_TYPE_P(value);
    if (type == IS_TRUE) return YES;
    if (type == IS_FALSE || type == IS_NULL) return NO;
    if (type == IS_LONG) return Z_LVAL_P(value) != 0;
    if (type == IS_STRING) return Z_STRLEN_P(value) > 1 || (Z_STRLEN_P(value) == 1 && Z_STRVAL_P(value)[0] != '0');
    if (type == IS_ARRAY) return zend_hash_num_elements(Z_ARRVAL_P(value)) != 0;
    if (type == IS_OBJECT && Z_OBJ_HT_P(value)->cast_object == zend_std_cast_object_tostring) return YES;
    return UNKNOWN;
}
