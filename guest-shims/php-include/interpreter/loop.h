// PHP's `execute_ex`, as one `switch` over all handlers. It is included in zend_execute.c, after them.
//
// PHP's own loop calls each handler through a pointer. WebAssembly checks such a call three times, and each function
// starts with a check of the stack and of the epoch. Here the hot handlers are inlined, and the others called directly.
#include "zend_vm_handlers.h"

// php.mk writes this list, with a `HOT(name)` or a `COLD(name)` for each handler.
#define HANDLER_LIST "zend_vm_handler_list.h"

enum {
#define HOT(name) name##_NUMBER,
#define COLD(name) name##_NUMBER,
    // For the gaps in PHP's table.
    NO_HANDLER,
#include HANDLER_LIST
#undef HOT
#undef COLD
};

// What an opline holds for the handler at this place of PHP's table.
static const void *handler_number(uint32_t place) {
#define AT(place, name) [place] = name##_NUMBER,
    static const uint16_t numbers[] = {VM_HANDLERS(AT)};
    return (const void *)(uintptr_t)numbers[place];
}

// What a handler gives when it has made another frame the current one.
enum { ENTERED_FRAME = 1, LEFT_FRAME = 2 };

// See extension/calls/calls.h. PHP's own observers would have to be chosen before it starts, and slow each call.
extern bool calls_are_watched;
bool calls_note_entry(zend_execute_data *frame);
void calls_note_exit(zend_execute_data *frame);

// A decorator may throw, and the frame is then left before it has run.
static zend_never_inline int enter_watched(zend_execute_data *frame) {
    return calls_note_entry(frame) ? ENTERED_FRAME : zend_leave_frame(frame);
}

ZEND_API void execute_ex(zend_execute_data *execute_data) {
    ZEND_VM_LOOP_INTERRUPT_CHECK();
    if (UNEXPECTED(zend_call_stack_overflowed(EG(stack_limit)))) {
        zend_call_stack_size_error();
        EG(opline_before_exception) = NULL;
    }
    if (UNEXPECTED(calls_are_watched) && enter_watched(execute_data) != ENTERED_FRAME) return;
    for (const zend_op *next = EX(opline);;) {
        // It is there already. Seeing this, the compiler keeps it in a register for the handlers that load it.
        EX(opline) = next;
        int result;
        switch ((uintptr_t)next->handler) {
#define RUN(name, how)                                        \
    case name##_NUMBER: {                                     \
        [[clang::how]] result = name##_HANDLER(execute_data); \
        if (result != 0) break;                               \
        next = EX(opline);                                    \
        continue;                                             \
    }
#define HOT(name) RUN(name, always_inline)
#define COLD(name) RUN(name, noinline)
#include HANDLER_LIST
        default:
            result = ZEND_NULL_HANDLER(execute_data);
        }
        // The result is tested first: most handlers give a constant, and so jump straight to their branch.
        if (result == ZEND_VM_LEAVE_FRAME) {
            if (UNEXPECTED(calls_are_watched)) calls_note_exit(execute_data);
            [[clang::always_inline]] result = zend_leave_frame(execute_data);
        } else if (result == ENTERED_FRAME) {
            if (UNEXPECTED(calls_are_watched)) result = enter_watched(EG(current_execute_data));
        } else if (result != LEFT_FRAME && UNEXPECTED(calls_are_watched)) {
            calls_note_exit(execute_data);
        }
        if (result < 0) return;
        execute_data = EG(current_execute_data);
        ZEND_VM_LOOP_INTERRUPT_CHECK();
        next = EX(opline);
    }
}
