// Fast paths for jumps, and for the tests that the compiler pairs with a jump.
#pragma once
#include "interpreter/arithmetic.h"

// The variants of a test: what becomes of its answer. A jump's target is in the JMPZ or JMPNZ that follows the test.
// Adding NEGATED gives the opposite test.
enum { STORES_ANSWER = 0, JUMPS_IF_FALSE = 2, NEGATED = 1 };

INLINE enum outcome conclude(struct machine *vm, bool answer, int variant) {
    if (variant & NEGATED) answer = !answer;
    if (variant & JUMPS_IF_FALSE) return answer ? advance(vm, 2) : jump(vm, vm->op[1].op2.jmp_addr);
    ZVAL_BOOL(result_of(vm), answer);
    return advance(vm, 1);
}

FAST_PATH(jump) {
    return jump(vm, vm->op->op1.jmp_addr);
}

// The first operand as a boolean. Unless that is UNKNOWN, the operand has been released.
INLINE enum answer take_truth(struct machine *vm, enum kind kind) {
    zval *value = operand(vm, vm->op->op1, kind);
    if (Z_TYPE_INFO_P(value) == IS_TRUE) return YES;
    if (Z_TYPE_INFO_P(value) == IS_FALSE) return NO;
    enum answer answer = truth_of(kind == VARIABLE ? dereferenced(value) : value);
    if (answer == UNKNOWN || !can_drop(value, kind)) return UNKNOWN;
    drop(value, kind);
    return answer;
}

enum { ON_TRUE = 1, KEEPS_ANSWER = 2 };

FAST_PATH(jump_on_truth) {
    enum answer answer = take_truth(vm, kind1);
    if (answer == UNKNOWN) return MISSED;
    if (variant & KEEPS_ANSWER) ZVAL_BOOL(result_of(vm), answer == YES);
    return answer == (variant & ON_TRUE ? YES : NO) ? jump(vm, vm->op->op2.jmp_addr) : advance(vm, 1);
}

FAST_PATH(to_boolean) {
    enum answer answer = take_truth(vm, kind1);
    return answer == UNKNOWN ? MISSED : conclude(vm, answer, variant);
}

// `??`
FAST_PATH(coalesce) {
    zval *value = operand(vm, vm->op->op1, kind1);
    if (kind1 == TEMPORARY && Z_ISREF_P(value)) return MISSED;
    value = dereferenced(value);
    if (Z_TYPE_P(value) <= IS_NULL) return advance(vm, 1);
    store(result_of(vm), value, kind1);
    return jump(vm, vm->op->op2.jmp_addr);
}

// `?->` on an object.
FAST_PATH(null_safe) {
    return Z_TYPE_P(operand(vm, vm->op->op1, kind1)) == IS_OBJECT ? advance(vm, 1) : MISSED;
}

// The cache says whether a call in a namespace means the built-in function of that name.
FAST_PATH(jump_if_built_in) {
    zend_jmp_fl_result known = (uintptr_t)*cache_at(vm, vm->op->extended_value);
    if (known == ZEND_JMP_FL_HIT) return jump(vm, vm->op->op2.jmp_addr);
    return known == ZEND_JMP_FL_MISS ? advance(vm, 1) : MISSED;
}

INLINE enum answer are_identical(const zval *first, const zval *second) {
    uint8_t type = Z_TYPE_P(first);
    if (type != Z_TYPE_P(second)) return NO;
    if (type <= IS_TRUE) return YES;
    if (type == IS_LONG) return Z_LVAL_P(first) == Z_LVAL_P(second);
    if (type == IS_DOUBLE) return Z_DVAL_P(first) == Z_DVAL_P(second);
    if (Z_PTR_P(first) == Z_PTR_P(second)) return YES;
    if (type == IS_STRING) return have_same_bytes(Z_STR_P(first), Z_STR_P(second));
    if (type != IS_ARRAY) return NO;
    return zend_hash_num_elements(Z_ARRVAL_P(first)) != zend_hash_num_elements(Z_ARRVAL_P(second)) ? NO : UNKNOWN;
}

INLINE enum answer are_equal(const zval *first, const zval *second) {
    if (are_integers(first, second)) return Z_LVAL_P(first) == Z_LVAL_P(second);
    if (Z_TYPE_P(first) == IS_STRING && Z_TYPE_P(second) == IS_STRING) {
        if (Z_STR_P(first) == Z_STR_P(second)) return YES;
        // Two numeric strings are compared as numbers. None of those starts with a character above '9'.
        if (Z_STRVAL_P(first)[0] <= '9' && Z_STRVAL_P(second)[0] <= '9') return UNKNOWN;
        return have_same_bytes(Z_STR_P(first), Z_STR_P(second));
    }
    double left, right;
    return as_float(first, &left) && as_float(second, &right) ? left == right : UNKNOWN;
}

INLINE enum outcome compare(struct machine *vm, enum kind kind1, enum kind kind2, bool is_strict, int variant) {
    zval *first = operand(vm, vm->op->op1, kind1);
    zval *second = operand(vm, vm->op->op2, kind2);
    if (are_integers(first, second)) return conclude(vm, Z_LVAL_P(first) == Z_LVAL_P(second), variant);
    const zval *left = readable(first, kind1);
    const zval *right = readable(second, kind2);
    if (!left || !right || !can_drop_both(first, kind1, second, kind2)) return MISSED;
    enum answer answer = is_strict ? are_identical(left, right) : are_equal(left, right);
    if (answer == UNKNOWN) return MISSED;
    drop(first, kind1);
    drop(second, kind2);
    return conclude(vm, answer, variant);
}

FAST_PATH(identical) {
    return compare(vm, kind1, kind2, true, variant);
}

FAST_PATH(equal) {
    return compare(vm, kind1, kind2, false, variant);
}

INLINE enum outcome order(struct machine *vm, enum kind kind1, enum kind kind2, bool or_equal, int variant) {
    const zval *first = operand(vm, vm->op->op1, kind1);
    const zval *second = operand(vm, vm->op->op2, kind2);
    if (are_integers(first, second)) {
        return conclude(vm, or_equal ? Z_LVAL_P(first) <= Z_LVAL_P(second) : Z_LVAL_P(first) < Z_LVAL_P(second),
                        variant);
    }
    double left, right;
    if (!as_float(first, &left) || !as_float(second, &right)) return MISSED;
    return conclude(vm, or_equal ? left <= right : left < right, variant);
}

FAST_PATH(smaller) {
    return order(vm, kind1, kind2, false, variant);
}

FAST_PATH(smaller_or_equal) {
    return order(vm, kind1, kind2, true, variant);
}

// `is_string()`, `=== null` and the like. `is_resource()` is not given to this path.
FAST_PATH(has_type) {
    zval *subject = operand(vm, vm->op->op1, kind1);
    const zval *value = readable(subject, kind1);
    if (!value || !can_drop(subject, kind1)) return MISSED;
    drop(subject, kind1);
    return conclude(vm, vm->op->extended_value >> Z_TYPE_P(value) & 1, variant);
}

FAST_PATH(isset_variable) {
    return conclude(vm, Z_TYPE_P(dereferenced(operand(vm, vm->op->op1, VARIABLE))) > IS_NULL, variant);
}

FAST_PATH(empty_variable) {
    const zval *value = dereferenced(operand(vm, vm->op->op1, VARIABLE));
    enum answer answer = Z_ISUNDEF_P(value) ? NO : truth_of(value);
    return answer == UNKNOWN ? MISSED : conclude(vm, answer == NO, variant);
}
