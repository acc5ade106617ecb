// Makes PHP's static handlers callable from the loop in guest-shims/interpreter. zend_execute.c includes this after
// them.
#include "zend_vm_handlers.h"
#include <interpreter/handlers.h>

static_assert(MUST_LEAVE_FRAME == ZEND_VM_LEAVE_FRAME);

#define DEFINE_HANDLER(name)                                                  \
    zend_execute_data *php_##name(zend_execute_data *frame) {                 \
        int result;                                                           \
        [[clang::always_inline]] result = name##_HANDLER(frame);              \
        return result == 0 ? frame : interpreter_change_frame(frame, result); \
    }
FOR_EACH_PHP_HANDLER(DEFINE_HANDLER)

int php_leave_frame(zend_execute_data *frame) {
    return zend_leave_frame(frame);
}

void php_interrupt(zend_execute_data *frame) {
    zend_interrupt_helper_SPEC(frame);
}

// The number of the handler at this index of PHP's table. A gap there is a combination that the compiler never emits.
static uint16_t handler_number(uint32_t index) {
#define AT(index, name) [index] = name##_NUMBER + 1,
    static const uint16_t numbers[] = {VM_HANDLERS(AT)};
    return numbers[index] ? numbers[index] - 1 : ZEND_NULL_NUMBER;
}
