#include "worker/abandoned.h"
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
        // An included file shares its variables with the frame that included it. Only the table knows who has each.
        ZEND_HASH_FOREACH_VAL_IND(frame->symbol_table, zval * value) {
            take_value(abandoned, value);
        }
        ZEND_HASH_FOREACH_END();
    }
}

void abandoned_collect(struct request *request) {
    if (!request->abandoned) request->abandoned = zend_new_array(0);
    // The bottom frame is ours.
    for (zend_execute_data *frame = EG(current_execute_data); frame && frame->prev_execute_data;
         frame = frame->prev_execute_data) {
        if (!frame->func) continue;
        if (!ZEND_USER_CODE(frame->func->type)) {
            request->died_in_built_in |= frame != EG(current_execute_data);
            continue;
        }
        take_variables(request->abandoned, frame);
        if (ZEND_CALL_INFO(frame) & ZEND_CALL_RELEASE_THIS) {
            take_object(request->abandoned, Z_OBJ(frame->This));
        } else if (ZEND_CALL_INFO(frame) & ZEND_CALL_CLOSURE) {
            take_object(request->abandoned, ZEND_CLOSURE_OBJECT(frame->func));
        }
        // A generator that outlives the request must find itself finished, not halfway through an instruction.
        if (ZEND_CALL_INFO(frame) & ZEND_CALL_GENERATOR) ((zend_generator *)frame->return_value)->execute_data = NULL;
    }
}

void abandoned_release(void) {
    HashTable *abandoned = current_request->abandoned;
    current_request->abandoned = NULL;
    if (abandoned) zend_array_destroy(abandoned);
}
