#include "extension/calls/calls.h"
#include "base/settings.h"
#include "extension/apm/spans.h"
#include "extension/calls/attributes.h"
#include "extension/calls/decorators.h"
#include "extension/calls/profiler.h"

void calls_resume(void) {
    if (settings.instruments.has_apm || decorators_exist()) calls_watch();
}

void calls_begin(void) {
    calls_reset();
    calls_resume();
    profiler_begin();
}

static void begin_span(struct call *call, const zend_function *function) {
    FOR_EACH_OF_CLASS(call, classes.Trace, {
        zend_string *name = attribute_text_or_target(PROPERTY(each, 0), function);
        if (!call->span) call->span = span_begin(name, NULL, NULL);
        zend_string_release(name);
    })
}

// The interpreter's loop also reports an entry after an interrupt, in the middle of a function.
static bool is_new_call(const zend_execute_data *frame) {
    const zend_function *function = frame->func;
    if (function->common.fn_flags & ZEND_ACC_CALL_VIA_TRAMPOLINE) return false;
    bool is_at_start = !ZEND_USER_CODE(function->type) || ZEND_CALL_INFO(frame) & ZEND_CALL_GENERATOR ||
                       frame->opline <= function->op_array.opcodes + function->op_array.num_args;
    return is_at_start && !open_calls_find(frame);
}

bool calls_note_entry(zend_execute_data *frame) {
    bool is_recording = calls->profile == PROFILE_RECORDING;
    // No PHP code may run as a generator resumes, since an exception would be thrown at the wrong place.
    bool resumes = ZEND_CALL_INFO(frame) & ZEND_CALL_GENERATOR;
    bool has_attributes = !resumes && function_has_attributes(frame->func);
    if ((!is_recording && !has_attributes) || EG(exception) || !is_new_call(frame)) return true;
    HashTable *attributes = has_attributes ? attributes_of(frame->func) : NULL;
    is_recording = calls && calls->profile == PROFILE_RECORDING;
    if (!is_recording && !attributes && !EG(exception)) return true;

    const struct call *caller = calls_innermost(frame->prev_execute_data);
    struct call *call = emalloc(sizeof *call);
    *call = (struct call){.request = calls,
                          .fiber = EG(current_fiber_context),
                          .profiled = caller->profiled,
                          .depth = caller->depth,
                          .attributes = attributes};
    open_calls_add(frame, call);
    begin_span(call, frame->func);
    if (is_recording) profiler_enter(call, frame->func);
    if (!EG(exception)) decorators_enter(call, frame);

    // This call only creates the generator, and its frame is freed before the loop reports its exit. So end it now.
    bool makes_generator = !resumes && frame->func->common.fn_flags & ZEND_ACC_GENERATOR;
    if (makes_generator || EG(exception)) {
        if (frame->return_value) ZVAL_UNDEF(frame->return_value);
        calls_note_exit(frame);
    }
    return !EG(exception);
}

// A generator's frame may already be freed. Such a call has no decorators, so only the frame's address is used.
void calls_note_exit(zend_execute_data *frame) {
    struct call *call = open_calls_find(frame);
    if (!call) return;
    if (call->context) decorators_leave(call, frame);
    open_calls_remove(frame);
    if (calls && call->request == calls) {
        if (call->is_profiled) profiler_leave(call);
        span_end(call->span);
    }
    call_free(call);
}

static typeof(zend_execute_internal) execute_inner;

static void execute_recorded(zend_execute_data *frame, zval *result) {
    zend_string *name = frame->func->common.function_name;
    // The functions of `OxPHP\Profile` are not recorded, so that their marks and metrics attach to their caller.
    bool is_recorded = calls_are_watched && name && !zend_string_starts_with_literal(name, "OxPHP\\Profile\\");
    if (is_recorded) calls_note_entry(frame);
    execute_inner(frame, result);
    if (is_recorded && calls_are_watched) calls_note_exit(frame);
}

void calls_watch_built_ins(void) {
    if (!settings.instruments.profiles_built_ins || execute_inner) return;
    execute_inner = zend_execute_internal ? zend_execute_internal : execute_internal;
    zend_execute_internal = execute_recorded;
}
