// Fast paths for calls: making a frame, passing and receiving arguments, entering a PHP function and returning from it.
#pragma once
#include "interpreter/objects.h"
#include "interpreter/watching.h"
#include <zend_closures.h>

// False if the VM's stack needs another page.
INLINE bool push_call(struct machine *vm, zend_function *function, uint32_t bytes, uint32_t info,
                      void *object_or_class) {
    zend_execute_data *call = (zend_execute_data *)EG(vm_stack_top);
    if (bytes > (size_t)((char *)EG(vm_stack_end) - (char *)call)) return false;
    EG(vm_stack_top) = (zval *)((char *)call + bytes);
    zend_vm_init_call_frame(call, info, function, vm->op->extended_value, object_or_class);
    call->prev_execute_data = vm->frame->call;
    vm->frame->call = call;
    return true;
}

INLINE uint32_t frame_bytes(const struct machine *vm, zend_function *function) {
    return zend_vm_calc_used_stack(vm->op->extended_value, function);
}

// The variant says whether the compiler knew the function, and so has worked out the size of its frame.
FAST_PATH(prepare_function_call) {
    zend_function *function = *cache_at(vm, vm->op->result.num);
    if (!function) return MISSED;
    uint32_t bytes = variant ? vm->op->op1.num : frame_bytes(vm, function);
    return push_call(vm, function, bytes, ZEND_CALL_NESTED_FUNCTION, NULL) ? advance(vm, 1) : MISSED;
}

FAST_PATH(prepare_method_call) {
    zval *container = operand(vm, vm->op->op1, kind1);
    if (kind1 != UNUSED && !with_type(container, kind1, IS_OBJECT)) return MISSED;
    zend_object *object = object_in(container, kind1);
    void **cache = cache_at(vm, vm->op->result.num);
    zend_function *method = cache[1];
    if (cache[0] != object->ce || method->common.fn_flags & ZEND_ACC_STATIC) return MISSED;
    uint32_t info = ZEND_CALL_NESTED_FUNCTION | ZEND_CALL_HAS_THIS | (kind1 == UNUSED ? 0 : ZEND_CALL_RELEASE_THIS);
    if (!push_call(vm, method, frame_bytes(vm, method), info, object)) return MISSED;
    // A temporary's reference passes to the frame.
    if (kind1 == VARIABLE) GC_ADDREF(object);
    return advance(vm, 1);
}

FAST_PATH(prepare_static_call) {
    void **cache = cache_at(vm, vm->op->result.num);
    zend_function *method = cache[1];
    if (!has_cached_member(vm, cache, kind1, variant) || !(method->common.fn_flags & ZEND_ACC_STATIC)) return MISSED;
    // `self::` forwards the class that was called, for late static binding.
    zend_class_entry *class = kind1 == CONSTANT ? cache[0] : called_class(vm);
    return push_call(vm, method, frame_bytes(vm, method), ZEND_CALL_NESTED_FUNCTION, class) ? advance(vm, 1) : MISSED;
}

INLINE bool takes_by_reference(const struct machine *vm) {
    return QUICK_ARG_SHOULD_BE_SENT_BY_REF(vm->frame->call->func, vm->op->op2.num);
}

// The variants of passing an argument: how it is known whether the function takes it by reference.
enum { KNOWN_BY_VALUE, ASKS_FUNCTION, ASKS_FRAME };

FAST_PATH(pass_argument) {
    if ((variant == ASKS_FUNCTION && takes_by_reference(vm)) || (variant == ASKS_FRAME && sends_by_reference(vm))) {
        return MISSED;
    }
    const zval *value = readable(operand(vm, vm->op->op1, kind1), kind1);
    if (!value) return MISSED;
    store(ZEND_CALL_VAR(vm->frame->call, vm->op->result.var), value, kind1);
    return advance(vm, 1);
}

FAST_PATH(check_argument) {
    if (takes_by_reference(vm)) return MISSED;
    ZEND_DEL_CALL_FLAG(vm->frame->call, ZEND_CALL_SEND_ARG_BY_REF);
    return advance(vm, 1);
}

// Whether the opcode receives an argument that was passed, and whose type needs no more than the mask in the opcode.
INLINE bool is_plain_argument(zend_execute_data *frame, const zend_op *op) {
    return op->op1.num <= ZEND_CALL_NUM_ARGS(frame) &&
           op->op2.num >> Z_TYPE_P(ZEND_CALL_VAR(frame, op->result.var)) & 1;
}

// The variant says whether the result is used.
FAST_PATH(call) {
    zend_execute_data *caller = vm->frame;
    zend_execute_data *call = caller->call;
    const zend_op_array *function = &call->func->op_array;
    uint32_t arguments = ZEND_CALL_NUM_ARGS(call);
    if (function->type != ZEND_USER_FUNCTION ||
        function->fn_flags & (ZEND_ACC_DEPRECATED | ZEND_ACC_CALL_VIA_TRAMPOLINE)) {
        return MISSED;
    }
    uint32_t unset = function->last_var - arguments;
    if (arguments > function->num_args || unset > MAX_TURNS || calls_are_watched) return MISSED;

    caller->opline = vm->op;
    caller->call = call->prev_execute_data;
    call->prev_execute_data = caller;
    call->call = NULL;
    call->return_value = variant ? result_of(vm) : NULL;
    call->run_time_cache = RUN_TIME_CACHE(function);
    KEEP_LOOP_SMALL
    for (zval *variable = ZEND_CALL_VAR_NUM(call, arguments); unset > 0; unset--, variable++) ZVAL_UNDEF(variable);

    const zend_op *first = function->opcodes;
    if (function->fn_flags & ZEND_ACC_HAS_TYPE_HINTS) {
        KEEP_LOOP_SMALL
        for (int turns = MAX_TURNS; turns > 0 && first->opcode == ZEND_RECV && is_plain_argument(call, first); turns--)
            first++;
    } else {
        first += arguments;
    }
    call->opline = first;
    EG(current_execute_data) = vm->frame = call;
    return jump(vm, first);
}

// `cache_offset` leads to the class, if the type is the name of one.
INLINE bool satisfies(const struct machine *vm, const zval *value, const zend_type *type, uint32_t cache_offset) {
    if (ZEND_TYPE_CONTAINS_CODE(*type, Z_TYPE_P(value))) return true;
    if (Z_TYPE_P(value) != IS_OBJECT || !ZEND_TYPE_HAS_NAME(*type)) return false;
    const zend_class_entry *class = *cache_at(vm, cache_offset);
    return class && is_instance(Z_OBJCE_P(value), class) == YES;
}

// The variant says whether the parameter has a default. PHP evaluates one that is a constant expression.
FAST_PATH(receive_argument) {
    const zend_op *op = vm->op;
    if (op->op1.num > ZEND_CALL_NUM_ARGS(vm->frame)) {
        if (!variant || Z_TYPE_P(op->op2.zv) == IS_CONSTANT_AST) return MISSED;
        store(result_of(vm), op->op2.zv, CONSTANT);
        return advance(vm, 1);
    }
    const zend_type *type = &vm->frame->func->op_array.arg_info[op->op1.num - 1].type;
    return !ZEND_TYPE_IS_SET(*type) || satisfies(vm, result_of(vm), type, op->extended_value) ? advance(vm, 1) : MISSED;
}

FAST_PATH(check_return_type) {
    const zend_type *type = &vm->frame->func->op_array.arg_info[-1].type;
    const zval *value = operand(vm, vm->op->op1, kind1);
    // A function that returns by reference can leave a pointer here, whose type has the same number as `callable`.
    if (kind1 == TEMPORARY && Z_TYPE_P(value) == IS_INDIRECT) return MISSED;
    return satisfies(vm, value, type, vm->op->op2.num) ? advance(vm, 1) : MISSED;
}

// Whether losing a reference would free the value, or make it a candidate for the cycle collector.
INLINE bool needs_release(const zend_refcounted *counted) {
    if (GC_REFCOUNT(counted) == 1) return true;
    if (GC_TYPE_INFO(counted) != GC_REFERENCE) return GC_MAY_LEAK(counted);
    const zval *inner = &((const zend_reference *)counted)->val;
    return Z_COLLECTABLE_P(inner) && GC_MAY_LEAK(Z_COUNTED_P(inner));
}

// Releases what it can of the frame, in PHP's order, and marks that as gone. PHP can take over at any point.
INLINE enum outcome leave_frame(struct machine *vm) {
    zend_execute_data *frame = vm->frame;
    uint32_t left = frame->func->op_array.last_var;
    if (left > MAX_TURNS) return MUST_LEAVE;
    KEEP_LOOP_SMALL
    for (zval *variable = ZEND_CALL_VAR_NUM(frame, 0); left > 0; left--, variable++) {
        if (!Z_REFCOUNTED_P(variable)) continue;
        if (needs_release(Z_COUNTED_P(variable))) return MUST_LEAVE;
        Z_DELREF_P(variable);
        ZVAL_UNDEF(variable);
    }
    if (ZEND_CALL_INFO(frame) & (ZEND_CALL_RELEASE_THIS | ZEND_CALL_CLOSURE)) {
        bool has_this = ZEND_CALL_INFO(frame) & ZEND_CALL_RELEASE_THIS;
        zend_object *held = has_this ? Z_OBJ(frame->This) : ZEND_CLOSURE_OBJECT(frame->func);
        if (GC_REFCOUNT(held) == 1 || GC_MAY_LEAK(held)) return MUST_LEAVE;
        GC_DELREF(held);
    }
    EG(vm_stack_top) = (zval *)frame;
    EG(current_execute_data) = vm->frame = frame->prev_execute_data;
    return jump(vm, vm->frame->opline + 1);
}

FAST_PATH(return) {
    const uint32_t unusual = ZEND_CALL_CODE | ZEND_CALL_TOP | ZEND_CALL_HAS_SYMBOL_TABLE | ZEND_CALL_FREE_EXTRA_ARGS |
                             ZEND_CALL_ALLOCATED | ZEND_CALL_HAS_EXTRA_NAMED_PARAMS;
    if (ZEND_CALL_INFO(vm->frame) & unusual || calls_are_watched) return MISSED;
    zval *returned = operand(vm, vm->op->op1, kind1);
    zval *value = readable(returned, kind1);
    zval *result = vm->frame->return_value;
    if (!value) return MISSED;
    if (!result) {
        if (!can_drop(value, kind1)) return MISSED;
        drop(value, kind1);
    } else if (kind1 == VARIABLE && value == returned && Z_REFCOUNTED_P(value)) {
        // The variable is about to go, so its reference is moved.
        if (GC_MAY_LEAK(Z_COUNTED_P(value))) return MISSED;
        store(result, value, TEMPORARY);
        ZVAL_NULL(value);
    } else {
        store(result, value, kind1);
    }
    return leave_frame(vm);
}
