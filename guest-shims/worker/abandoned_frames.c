#include "worker/abandoned_frames.h"
#include <zend_closures.h>
#include <zend_generators.h>

static void take_value(HashTable *abandoned, zval *value) {
    if (!Z_REFCOUNTED_P(value)) return;
    zend_hash_next_index_insert(abandoned, value);
    ZVAL_NULL(value);
}

static void take_object(HashTable *abandoned, zend_object *object) {
    zval value;
    ZVAL_OBJ(&value, object);
    take_value(abandoned, &value);
}

static void take_variables(HashTable *abandoned, zend_execute_data *frame) {
    if (!(ZEND_CALL_INFO(frame) & ZEND_CALL_HAS_SYMBOL_TABLE)) {
        for (int i = 0; i < frame->func->op_array.last_var; i++) take_value(abandoned, ZEND_CALL_VAR_NUM(frame, i));
    } else if (frame->symbol_table != &EG(symbol_table)) {
        // An included file shares its variables with the frame that included it. Only the symbol table says where each
        // one is.
        ZEND_HASH_FOREACH_VAL_IND(frame->symbol_table, zval * value) {
            take_value(abandoned, value);
        }
        ZEND_HASH_FOREACH_END();
    }
}

static void take_this(HashTable *abandoned, zend_execute_data *frame) {
    if (ZEND_CALL_INFO(frame) & ZEND_CALL_RELEASE_THIS) take_object(abandoned, Z_OBJ(frame->This));
    ZEND_DEL_CALL_FLAG(frame, ZEND_CALL_RELEASE_THIS);
}

bool is_loading_code(void) {
    if (EG(in_autoload) && zend_hash_num_elements(EG(in_autoload)) > 0) return true;
    for (const zend_execute_data *frame = EG(current_execute_data); frame; frame = frame->prev_execute_data) {
        if (!frame->func || !ZEND_USER_CODE(frame->func->type) || frame->opline->opcode != ZEND_INCLUDE_OR_EVAL)
            continue;
        if (frame->opline->extended_value & (ZEND_INCLUDE_ONCE | ZEND_REQUIRE_ONCE)) return true;
    }
    return false;
}

// PHP sets a recursion guard on an object or array while a magic method or a built-in function's callback runs. A
// bailout leaves that guard set for good.
static bool may_hold_a_guard(const zend_execute_data *frame) {
    const zend_function *function = frame->func;
    if (!function->common.function_name) return false;
    const char *name = ZSTR_VAL(function->common.function_name);
    if (!ZEND_USER_CODE(function->type)) {
        return frame != EG(current_execute_data) && function->common.scope != zend_ce_fiber;
    }
    return function->common.scope && strncmp(name, "__", 2) == 0 && strcasecmp(name, "__construct") != 0 &&
           strcasecmp(name, "__invoke") != 0;
}

void abandoned_frames_collect(struct request *request) {
    if (!request->abandoned) request->abandoned = zend_new_array(0);
    request->may_have_leaked = true;
    request->corrupted_worker |= is_loading_code();
    // The bottom frame is the dummy that serve.c has pushed.
    for (zend_execute_data *frame = EG(current_execute_data); frame && frame->prev_execute_data;
         frame = frame->prev_execute_data) {
        if (!frame->func) continue;
        request->corrupted_worker |= may_hold_a_guard(frame);
        if (!ZEND_USER_CODE(frame->func->type)) continue;
        take_variables(request->abandoned, frame);
        take_this(request->abandoned, frame);
        for (zend_execute_data *call = frame->call; call; call = call->prev_execute_data)
            take_this(request->abandoned, call);
        if (ZEND_CALL_INFO(frame) & ZEND_CALL_GENERATOR) {
            // A generator owns its closure. It may outlive the request, and must then appear finished.
            ((zend_generator *)frame->return_value)->execute_data = NULL;
        } else if (ZEND_CALL_INFO(frame) & ZEND_CALL_CLOSURE) {
            take_object(request->abandoned, ZEND_CLOSURE_OBJECT(frame->func));
            ZEND_DEL_CALL_FLAG(frame, ZEND_CALL_CLOSURE);
        }
    }
}

void abandoned_frames_release(void) {
    HashTable *abandoned = current_request->abandoned;
    current_request->abandoned = NULL;
    if (abandoned) zend_array_destroy(abandoned);
}
