// What PHP's zend_execute.c and the loop in guest-shims/interpreter know of each other.
#pragma once
// php.mk writes this, with list-handlers.awk.
#include "zend_vm_handler_list.h"

enum {
#define NUMBER_HANDLER(name) name##_NUMBER,
    FOR_EACH_PHP_HANDLER(NUMBER_HANDLER) PHP_HANDLER_COUNT
#undef NUMBER_HANDLER
};

// What a handler gives when the next opcode is not in the same frame. A negative result ends `execute_ex`.
enum { ENTERED_FRAME = 1, LEFT_FRAME = 2, MUST_LEAVE_FRAME = 3 };

// Each runs the opcode at `frame->opline`, and returns the frame to go on with, or NULL if `execute_ex` must return.
#define DECLARE_HANDLER(name) zend_execute_data *php_##name(zend_execute_data *frame);
FOR_EACH_PHP_HANDLER(DECLARE_HANDLER)
#undef DECLARE_HANDLER

// Frees the frame of a function that has returned, and gives a handler's result.
int php_leave_frame(zend_execute_data *frame);
void php_interrupt(zend_execute_data *frame);

// The loop defines these. `operand_types` has the MAY_BE_ bits of both operands together.
void interpreter_set_handler(zend_op *op, uint16_t php_handler, uint32_t operand_types);
uint16_t interpreter_php_handler(const zend_op *op);
zend_execute_data *interpreter_change_frame(zend_execute_data *frame, int result);
