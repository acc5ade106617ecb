// Fast paths for arrays: elements, `foreach`, and the tables of `switch` and `match`.
#pragma once
#include "interpreter/branches.h"

// Each search sets `element`, to NULL if the array has no such key, and returns false if it must leave that to PHP.

// The key's hash must be known. A packed array has an empty hash table, so the search ends at once. An equal key
// that is not the same string is left to PHP: comparing them here would take more registers than there are.
INLINE bool find_by_string(const HashTable *array, const zend_string *key, zval **element) {
    uint32_t index = HT_HASH(array, (uint32_t)ZSTR_H(key) | array->nTableMask);
    KEEP_LOOP_SMALL
    for (int turns = MAX_TURNS; index != HT_INVALID_IDX;) {
        Bucket *bucket = HT_HASH_TO_BUCKET(array, index);
        *element = &bucket->val;
        if (EXPECTED(bucket->key == key)) return true;
        if ((uint32_t)bucket->h == (uint32_t)ZSTR_H(key) || --turns == 0) return false;
        index = Z_NEXT(bucket->val);
    }
    *element = NULL;
    return true;
}

INLINE bool find_by_integer(const HashTable *array, zend_ulong key, zval **element) {
    if (EXPECTED(HT_IS_PACKED(array))) {
        *element = key < array->nNumUsed && !Z_ISUNDEF(array->arPacked[key]) ? &array->arPacked[key] : NULL;
        return true;
    }
    uint32_t index = HT_HASH(array, (uint32_t)key | array->nTableMask);
    KEEP_LOOP_SMALL
    for (int turns = MAX_TURNS; index != HT_INVALID_IDX;) {
        Bucket *bucket = HT_HASH_TO_BUCKET(array, index);
        *element = &bucket->val;
        if (bucket->h == key) return !bucket->key;
        if (--turns == 0) return false;
        index = Z_NEXT(bucket->val);
    }
    *element = NULL;
    return true;
}

// A string such as "12" stands for an integer key.
INLINE bool may_be_integer(const zend_string *key) {
    char first = ZSTR_VAL(key)[0];
    return (first >= '0' && first <= '9') || first == '-';
}

// This also leaves to PHP a key that must be converted, hashed or freed.
// The compiler has already made integers of constant keys that are numeric.
INLINE bool find(const HashTable *array, const zval *key, enum kind kind, zval **element) {
    if (Z_TYPE_P(key) == IS_LONG) return find_by_integer(array, Z_LVAL_P(key), element);
    if (Z_TYPE_P(key) != IS_STRING || ZSTR_H(Z_STR_P(key)) == 0) return false;
    if (kind != CONSTANT && (may_be_integer(Z_STR_P(key)) || !can_drop(key, kind))) return false;
    return find_by_string(array, Z_STR_P(key), element);
}

// The variants of a read.
enum {
    WARNS_IF_MISSING,
    // Under `??` or `isset`.
    NULL_IF_MISSING,
    // For an argument, which is a write if the function turns out to take it by reference.
    FOR_ARGUMENT,
    // For `list()`, which goes on using the array.
    KEEPS_CONTAINER,
};

INLINE bool sends_by_reference(const struct machine *vm) {
    return ZEND_CALL_INFO(vm->frame->call) & ZEND_CALL_SEND_ARG_BY_REF;
}

INLINE enum outcome read_character(struct machine *vm, zval *container, enum kind kind, const zval *offset) {
    if (Z_TYPE_P(container) != IS_STRING || Z_TYPE_P(offset) != IS_LONG) return MISSED;
    if ((zend_ulong)Z_LVAL_P(offset) >= Z_STRLEN_P(container)) return MISSED;
    zend_refcounted *counted = owned(container, kind);
    set_pointer(result_of(vm), ZSTR_CHAR((uint8_t)Z_STRVAL_P(container)[Z_LVAL_P(offset)]), IS_INTERNED_STRING_EX);
    return release_and_advance(vm, counted);
}

FAST_PATH(read_element) {
    if (variant == FOR_ARGUMENT && sends_by_reference(vm)) return MISSED;
    zval *container = operand(vm, vm->op->op1, kind1);
    zval *key = operand(vm, vm->op->op2, kind2);
    const zval *array = with_type(container, kind1, IS_ARRAY);
    if (!array)
        return variant == WARNS_IF_MISSING && kind2 != CONSTANT ? read_character(vm, container, kind1, key) : MISSED;
    zval *element;
    if (!find(Z_ARRVAL_P(array), key, kind2, &element) || (!element && variant != NULL_IF_MISSING)) return MISSED;
    zend_refcounted *counted = variant == KEEPS_CONTAINER ? NULL : owned(container, kind1);
    drop(key, kind2);
    if (element) {
        copy_dereferenced(result_of(vm), element);
    } else {
        ZVAL_NULL(result_of(vm));
    }
    return release_and_advance(vm, counted);
}

enum element_test { IS_SET, IS_EMPTY, KEY_EXISTS };

INLINE enum outcome test_element(struct machine *vm, enum element_test test, zval *container, enum kind container_kind,
                                 zval *key, enum kind key_kind, int variant) {
    const zval *array = with_type(container, container_kind, IS_ARRAY);
    zval *element;
    if (!array || !can_drop(container, container_kind) || !find(Z_ARRVAL_P(array), key, key_kind, &element))
        return MISSED;
    bool answer = element;
    if (test == IS_SET) answer = element && Z_TYPE_P(dereferenced(element)) > IS_NULL;
    if (test == IS_EMPTY) {
        enum answer truth = element ? truth_of(element) : NO;
        if (truth == UNKNOWN) return MISSED;
        answer = truth == NO;
    }
    drop(key, key_kind);
    drop(container, container_kind);
    return conclude(vm, answer, variant);
}

FAST_PATH(isset_element) {
    return test_element(vm, IS_SET, operand(vm, vm->op->op1, kind1), kind1, operand(vm, vm->op->op2, kind2), kind2,
                        variant);
}

FAST_PATH(empty_element) {
    return test_element(vm, IS_EMPTY, operand(vm, vm->op->op1, kind1), kind1, operand(vm, vm->op->op2, kind2), kind2,
                        variant);
}

FAST_PATH(key_exists) {
    zval *key = operand(vm, vm->op->op1, kind1);
    // Here the compiler leaves a numeric constant as it is, so the key is checked like a variable.
    return test_element(vm, KEY_EXISTS, operand(vm, vm->op->op2, kind2), kind2, key,
                        kind1 == CONSTANT ? VARIABLE : kind1, variant);
}

FAST_PATH(count) {
    zval *subject = operand(vm, vm->op->op1, kind1);
    const zval *array = with_type(subject, kind1, IS_ARRAY);
    if (!array) return MISSED;
    zend_refcounted *counted = owned(subject, kind1);
    zend_long count = zend_hash_num_elements(Z_ARRVAL_P(array));
    ZVAL_LONG(result_of(vm), count);
    return release_and_advance(vm, counted);
}

// The array that the opcode writes to, or NULL if it is shared and must be copied first. A temporary here points to
// a variable, as an earlier fetch for writing has left it.
INLINE HashTable *writable_array(const struct machine *vm, enum kind kind) {
    zval *container = operand(vm, vm->op->op1, kind);
    if (kind == TEMPORARY) {
        if (Z_TYPE_P(container) != IS_INDIRECT) return NULL;
        container = Z_INDIRECT_P(container);
    }
    const zval *array = with_type(container, VARIABLE, IS_ARRAY);
    return array && GC_REFCOUNT(Z_ARRVAL_P(array)) == 1 ? Z_ARRVAL_P(array) : NULL;
}

FAST_PATH(point_to_element) {
    HashTable *array = writable_array(vm, kind1);
    zval *key = operand(vm, vm->op->op2, kind2);
    zval *element;
    if (!array || !find(array, key, kind2, &element) || !element) return MISSED;
    drop(key, kind2);
    set_pointer(result_of(vm), element, IS_INDIRECT);
    return advance(vm, 1);
}

// `$array[key] += value` on integers. The value is in the OP_DATA that follows, and the variant says whether it is
// in the frame.
FAST_PATH(add_to_element) {
    HashTable *array = writable_array(vm, kind1);
    const zval *key = operand(vm, vm->op->op2, kind2);
    zval *element;
    if (!array || !find(array, key, kind2, &element) || !element) return MISSED;
    const zval *value = operand(vm, vm->op[1].op1, variant ? VARIABLE : CONSTANT);
    zend_long sum;
    if (!are_integers(element, value) || !compute_integer(ZEND_ADD, Z_LVAL_P(element), Z_LVAL_P(value), &sum))
        return MISSED;
    Z_LVAL_P(element) = sum;
    return advance(vm, 2);
}

// Adds to the end of a packed array that has room.
INLINE enum outcome append(struct machine *vm, HashTable *array, zend_long index, const zval *value, enum kind kind) {
    uint32_t used = array->nNumUsed;
    if (!HT_IS_PACKED(array) || index != used || used >= array->nTableSize) return MISSED;
    store(&array->arPacked[used], value, kind);
    array->nNumUsed = used + 1;
    array->nNextFreeElement = used + 1;
    array->nNumOfElements++;
    return advance(vm, 2);
}

// The variant is the kind of the value, which is in the OP_DATA that follows.
FAST_PATH(write_element) {
    HashTable *array = writable_array(vm, kind1);
    const zval *value = readable(operand(vm, vm->op[1].op1, variant), variant);
    if (!array || !value) return MISSED;
    if (kind2 == UNUSED) return append(vm, array, array->nNextFreeElement, value, variant);
    zval *key = operand(vm, vm->op->op2, kind2);
    zval *element;
    if (!find(array, key, kind2, &element)) return MISSED;
    if (!element) return Z_TYPE_P(key) == IS_LONG ? append(vm, array, Z_LVAL_P(key), value, variant) : MISSED;
    zval *target = assignable(element);
    if (!target) return MISSED;
    drop(key, kind2);
    return assign_and_advance(vm, target, value, variant, 2);
}

FAST_PATH(start_foreach) {
    const zval *array = with_type(operand(vm, vm->op->op1, kind1), kind1, IS_ARRAY);
    if (!array) return MISSED;
    zval *iterator = result_of(vm);
    store(iterator, array, kind1);
    Z_FE_POS_P(iterator) = 0;
    return advance(vm, 1);
}

// The variant says whether the loop takes the key too. A hole in the array is left to PHP.
FAST_PATH(next_of_foreach) {
    zval *iterator = operand(vm, vm->op->op1, TEMPORARY);
    if (Z_TYPE_P(iterator) != IS_ARRAY) return MISSED;
    const HashTable *array = Z_ARRVAL_P(iterator);
    uint32_t position = Z_FE_POS_P(iterator);
    if (position >= array->nNumUsed) return jump(vm, ZEND_OFFSET_TO_OPLINE(vm->op, vm->op->extended_value));
    zval *element = ZEND_HASH_ELEMENT(array, position);
    zval *target = assignable(operand(vm, vm->op->op2, VARIABLE));
    if (Z_ISUNDEF_P(element) || !target) return MISSED;
    Z_FE_POS_P(iterator) = position + 1;
    if (variant) {
        const Bucket *bucket = (Bucket *)element;
        if (HT_IS_PACKED(array)) {
            ZVAL_LONG(result_of(vm), position);
        } else if (!bucket->key) {
            ZVAL_LONG(result_of(vm), bucket->h);
        } else if (ZSTR_IS_INTERNED(bucket->key)) {
            set_pointer(result_of(vm), bucket->key, IS_INTERNED_STRING_EX);
        } else {
            GC_ADDREF(bucket->key);
            set_pointer(result_of(vm), bucket->key, IS_STRING_EX);
        }
    }
    return assign_and_advance(vm, target, dereferenced(element), VARIABLE, 1);
}

FAST_PATH(end_foreach) {
    const zval *iterator = operand(vm, vm->op->op1, TEMPORARY);
    return Z_TYPE_P(iterator) == IS_ARRAY ? release_and_advance(vm, owned(iterator, TEMPORARY)) : MISSED;
}

// The variant says whether the table is of strings or of integers. It holds the offset of each case.
FAST_PATH(jump_table) {
    const zval *subject = operand(vm, vm->op->op1, kind1);
    const HashTable *table = Z_ARRVAL_P(vm->op->op2.zv);
    if (Z_TYPE_P(subject) != (variant ? IS_STRING : IS_LONG) || (variant && ZSTR_H(Z_STR_P(subject)) == 0))
        return MISSED;
    zval *offset;
    if (variant ? !find_by_string(table, Z_STR_P(subject), &offset)
                : !find_by_integer(table, Z_LVAL_P(subject), &offset))
        return MISSED;
    uint32_t distance = offset ? (uint32_t)Z_LVAL_P(offset) : vm->op->extended_value;
    return jump(vm, ZEND_OFFSET_TO_OPLINE(vm->op, distance));
}
