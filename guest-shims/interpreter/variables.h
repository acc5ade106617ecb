// Fast paths for variables and constants.
#pragma once
#include "interpreter/values.h"
#include <zend_constants.h>

FAST_PATH(nothing) {
    return advance(vm, 1);
}

FAST_PATH(assign) {
    zval *value = readable(operand(vm, vm->op->op2, kind2), kind2);
    zval *target = assignable(operand(vm, vm->op->op1, VARIABLE));
    if (!value || !target) return MISSED;
    return assign_and_advance(vm, target, value, kind2, 1);
}

FAST_PATH(copy) {
    zval *value = readable(operand(vm, vm->op->op1, kind1), kind1);
    if (!value) return MISSED;
    store(result_of(vm), value, kind1);
    return advance(vm, 1);
}

// A cast of a value that has the type already.
FAST_PATH(cast) {
    zval *value = with_type(operand(vm, vm->op->op1, kind1), kind1, vm->op->extended_value);
    if (!value) return MISSED;
    store(result_of(vm), value, kind1);
    return advance(vm, 1);
}

FAST_PATH(free) {
    return release_and_advance(vm, owned(operand(vm, vm->op->op1, TEMPORARY), TEMPORARY));
}

FAST_PATH(this) {
    zval *this = &vm->frame->This;
    if (Z_TYPE_P(this) != IS_OBJECT) return MISSED;
    Z_ADDREF_P(this);
    set_pointer(result_of(vm), Z_OBJ_P(this), IS_OBJECT_EX);
    return advance(vm, 1);
}

// The cache has the position of the global's bucket, plus one.
FAST_PATH(bind_global) {
    uintptr_t position = (uintptr_t)*cache_at(vm, vm->op->extended_value) - 1;
    if (position >= EG(symbol_table).nNumUsed * sizeof(Bucket)) return MISSED;
    Bucket *bucket = (Bucket *)((char *)EG(symbol_table).arData + position);
    zval *global = Z_TYPE(bucket->val) == IS_INDIRECT ? Z_INDIRECT(bucket->val) : &bucket->val;
    zval *variable = operand(vm, vm->op->op1, VARIABLE);
    if (bucket->key != Z_STR_P(vm->op->op2.zv) || !Z_ISREF_P(global) || Z_REFCOUNTED_P(variable)) return MISSED;
    Z_ADDREF_P(global);
    set_pointer(variable, Z_REF_P(global), IS_REFERENCE_EX);
    return advance(vm, 1);
}

// A persistent value outlives the request, and PHP duplicates it rather than counting a reference.
INLINE enum outcome give_constant(struct machine *vm, const zval *value) {
    if (Z_REFCOUNTED_P(value) && GC_FLAGS(Z_COUNTED_P(value)) & GC_PERSISTENT) return MISSED;
    store(result_of(vm), value, CONSTANT);
    return advance(vm, 1);
}

FAST_PATH(constant) {
    const zend_constant *constant = *cache_at(vm, vm->op->extended_value);
    return constant && !IS_SPECIAL_CACHE_VAL(constant) ? give_constant(vm, &constant->value) : MISSED;
}

FAST_PATH(string_length) {
    zval *subject = operand(vm, vm->op->op1, kind1);
    const zval *string = with_type(subject, kind1, IS_STRING);
    if (!string) return MISSED;
    zend_refcounted *counted = owned(subject, kind1);
    zend_long length = Z_STRLEN_P(string);
    ZVAL_LONG(result_of(vm), length);
    return release_and_advance(vm, counted);
}
