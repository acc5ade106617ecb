// Fast paths for properties, class constants and `instanceof`. Each needs the cache that PHP's handler has filled.
#pragma once
#include "interpreter/arrays.h"
#include "interpreter/variables.h"

INLINE zend_object *object_in(zval *container, enum kind kind) {
    const zval *object = kind == UNUSED ? container : with_type(container, kind, IS_OBJECT);
    return object ? Z_OBJ_P(object) : NULL;
}

// The cache of a property has its class, its offset and, if it has a type, its declaration.
enum { CACHED_CLASS, CACHED_OFFSET, CACHED_DECLARATION };

// NULL unless the property is declared, has no hook and is initialised.
INLINE zval *cached_property(zend_object *object, void **cache) {
    uintptr_t offset = (uintptr_t)cache[CACHED_OFFSET];
    if (cache[CACHED_CLASS] != object->ce || !IS_VALID_PROPERTY_OFFSET(offset)) return NULL;
    zval *property = OBJ_PROP(object, offset);
    return Z_ISUNDEF_P(property) ? NULL : property;
}

INLINE bool restricts_writes(const zend_property_info *declaration) {
    return declaration->flags & (ZEND_ACC_READONLY | ZEND_ACC_PPP_SET_MASK);
}

FAST_PATH(read_property) {
    if (variant == FOR_ARGUMENT && sends_by_reference(vm)) return MISSED;
    zval *container = operand(vm, vm->op->op1, kind1);
    if (kind1 != UNUSED && !with_type(container, kind1, IS_OBJECT)) return MISSED;
    zval *property = cached_property(object_in(container, kind1), cache_at(vm, vm->op->extended_value));
    if (!property) return MISSED;
    zend_refcounted *counted = owned(container, kind1);
    copy_dereferenced(result_of(vm), property);
    return release_and_advance(vm, counted);
}

FAST_PATH(isset_property) {
    zend_object *object = object_in(operand(vm, vm->op->op1, kind1), kind1);
    if (!object || object->handlers->has_property != zend_std_has_property) return MISSED;
    zval *property = cached_property(object, cache_at(vm, vm->op->extended_value));
    return property ? conclude(vm, Z_TYPE_P(dereferenced(property)) > IS_NULL, variant) : MISSED;
}

// The first step of `$object->property[key] = value`, for a property that holds an array.
FAST_PATH(point_to_property) {
    zend_object *object = object_in(operand(vm, vm->op->op1, kind1), kind1);
    void **cache = cache_at(vm, vm->op->extended_value);
    zval *property = object ? cached_property(object, cache) : NULL;
    if (!property || Z_TYPE_P(property) != IS_ARRAY) return MISSED;
    if (cache[CACHED_DECLARATION] && restricts_writes(cache[CACHED_DECLARATION])) return MISSED;
    set_pointer(result_of(vm), property, IS_INDIRECT);
    return advance(vm, 1);
}

// The variant is the kind of the value, which is in the OP_DATA that follows.
FAST_PATH(write_property) {
    zend_object *object = object_in(operand(vm, vm->op->op1, kind1), kind1);
    void **cache = cache_at(vm, vm->op->extended_value);
    zval *property = object ? cached_property(object, cache) : NULL;
    const zval *value = readable(operand(vm, vm->op[1].op1, variant), variant);
    if (!property || !value || Z_ISREF_P(property)) return MISSED;
    const zend_property_info *declaration = cache[CACHED_DECLARATION];
    if (declaration &&
        (restricts_writes(declaration) || !ZEND_TYPE_CONTAINS_CODE(declaration->type, Z_TYPE_P(value)))) {
        return MISSED;
    }
    return assign_and_advance(vm, property, value, variant, 2);
}

// The cache has the class and then the property. Only a named class, `self` and `parent` are given to this path.
FAST_PATH(read_static_property) {
    void **cache = cache_at(vm, vm->op->extended_value);
    if (!cache[0] || Z_ISUNDEF_P((zval *)cache[1])) return MISSED;
    copy_dereferenced(result_of(vm), cache[1]);
    return advance(vm, 1);
}

INLINE zend_class_entry *called_class(const struct machine *vm) {
    const zval *this = &vm->frame->This;
    return Z_TYPE_P(this) == IS_OBJECT ? Z_OBJCE_P(this) : Z_CE_P(this);
}

// The variants for a class that is given by a keyword.
enum { NAMES_SELF, NAMES_STATIC };

// Whether a cache that has a class and then one of its members is filled, and for the class that the opcode names.
INLINE bool has_cached_member(const struct machine *vm, void **cache, enum kind kind, int variant) {
    if (!cache[1]) return false;
    return kind == CONSTANT || cache[0] == (variant == NAMES_SELF ? vm->frame->func->common.scope : called_class(vm));
}

FAST_PATH(class_constant) {
    void **cache = cache_at(vm, vm->op->extended_value);
    return has_cached_member(vm, cache, kind1, variant) ? give_constant(vm, cache[1]) : MISSED;
}

INLINE enum answer is_instance(const zend_class_entry *class, const zend_class_entry *of) {
    if (class == of) return YES;
    if (of->ce_flags & ZEND_ACC_INTERFACE) {
        uint32_t left = class->num_interfaces;
        if (left > MAX_TURNS) return UNKNOWN;
        KEEP_LOOP_SMALL
        while (left > 0) {
            if (class->interfaces[--left] == of) return YES;
        }
        return NO;
    }
    KEEP_LOOP_SMALL
    for (int turns = MAX_TURNS; turns > 0; turns--) {
        class = class->parent;
        if (!class || class == of) return class ? YES : NO;
    }
    return UNKNOWN;
}

FAST_PATH(instance_of) {
    zval *subject = operand(vm, vm->op->op1, kind1);
    const zval *value = readable(subject, kind1);
    if (!value || !can_drop(subject, kind1)) return MISSED;
    const zend_class_entry *class = *cache_at(vm, vm->op->extended_value);
    enum answer answer = Z_TYPE_P(value) != IS_OBJECT ? NO : class ? is_instance(Z_OBJCE_P(value), class) : UNKNOWN;
    if (answer == UNKNOWN) return MISSED;
    drop(subject, kind1);
    return conclude(vm, answer, variant);
}
