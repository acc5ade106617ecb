// PHP's `execute_ex`. It runs fast paths for as long as they apply, and calls PHP's own handler for any other opcode.
//
// PHP's loop would call each handler through a pointer, which WebAssembly checks three times. A `switch` is cheaper.
#include "interpreter/dispatch.h"
#include "interpreter/loop.h"
#include "interpreter/watching.h"

bool calls_are_watched;

// A decorator may throw, and the frame is then left before it has run.
static int enter_watched(zend_execute_data *frame) {
    return calls_note_entry(frame) ? ENTERED_FRAME : php_leave_frame(frame);
}

static zend_execute_data *after_interrupts(zend_execute_data *frame) {
    if (EXPECTED(!zend_atomic_bool_load_ex(&EG(vm_interrupt)))) return frame;
    php_interrupt(frame);
    return EG(current_execute_data);
}

zend_never_inline zend_execute_data *interpreter_change_frame(zend_execute_data *frame, int result) {
    if (result == MUST_LEAVE_FRAME) {
        if (UNEXPECTED(calls_are_watched)) calls_note_exit(frame);
        result = php_leave_frame(frame);
    } else if (result == ENTERED_FRAME) {
        if (UNEXPECTED(calls_are_watched)) result = enter_watched(EG(current_execute_data));
    } else if (result != LEFT_FRAME && UNEXPECTED(calls_are_watched)) {
        calls_note_exit(frame);
    }
    return result < 0 ? NULL : after_interrupts(EG(current_execute_data));
}

// If a destructor throws, PHP points `opline` at a run of HANDLE_EXCEPTION opcodes, so stepping over one does no harm.
static void release(zend_execute_data *frame, zend_refcounted *garbage) {
    GC_REFCOUNT(garbage) == 0 ? rc_dtor_func(garbage) : gc_possible_root(garbage);
    frame->opline += frame->opline[1].opcode == ZEND_OP_DATA ? 2 : 1;
}

static zend_never_inline zend_execute_data *begin(zend_execute_data *frame) {
    frame = after_interrupts(frame);
    if (UNEXPECTED(zend_call_stack_overflowed(EG(stack_limit)))) {
        zend_call_stack_size_error();
        EG(opline_before_exception) = NULL;
    }
    return UNEXPECTED(calls_are_watched) && enter_watched(frame) != ENTERED_FRAME ? NULL : frame;
}

ZEND_API void execute_ex(zend_execute_data *frame) {
    for (frame = begin(frame); frame;) {
        if (dispatch_of(frame->opline)->fast_path != NO_FAST_PATH) {
            run_fast_paths();
            frame = EG(current_execute_data);
            enum outcome outcome = fast_paths_stop.outcome;
            if (outcome != MISSED) {
                if (outcome == MUST_RELEASE) release(frame, fast_paths_stop.garbage);
                if (outcome == MUST_LEAVE) frame = interpreter_change_frame(frame, MUST_LEAVE_FRAME);
                if (outcome == JUMPED) frame = after_interrupts(frame);
                continue;
            }
        }
        switch (dispatch_of(frame->opline)->php_handler) {
#define RUN_PHP_HANDLER(name)      \
    case name##_NUMBER:            \
        frame = php_##name(frame); \
        break;
            FOR_EACH_PHP_HANDLER(RUN_PHP_HANDLER)
        default:
            __builtin_unreachable();
        }
    }
}
