#include "extension/calls/calls.h"
#include "extension/apm/apm.h"
#include "extension/calls/attributes.h"
#include "extension/calls/decorators.h"
#include "extension/calls/profiler.h"
#include "sapi/exchange.h"

bool calls_are_watched;
struct calls *calls;

// Stands for `calls` until something is watched.
static struct calls unwatched;

static void free_call(struct call *call) {
    if (call->context) OBJ_RELEASE(call->context);
    if (call->attributes) zend_array_destroy(call->attributes);
    efree(call);
}

bool calls_watch(void) {
    if (calls == &unwatched) {
        calls = ecalloc(1, sizeof *calls);
        zend_hash_init(&calls->open, 64, NULL, NULL, false);
        zend_hash_init(&calls->attributes, 8, NULL, ZVAL_PTR_DTOR, false);
    }
    return calls_are_watched = calls;
}

void calls_begin(void) {
    calls = &unwatched;
    calls_are_watched = false;
    if (settings.instruments.has_apm || decorators_exist()) calls_watch();
    profiler_begin();
}

void calls_end(void) {
    struct calls *ended = calls;
    calls = NULL;
    calls_are_watched = false;
    if (!ended || ended == &unwatched) return;
    // A fatal error or a suspended Fiber leaves some.
    ZEND_HASH_FOREACH_PTR(&ended->open, struct call * call) {
        free_call(call);
    }
    ZEND_HASH_FOREACH_END();
    zend_hash_destroy(&ended->open);
    zend_hash_destroy(&ended->attributes);
    efree(ended);
}

static zend_ulong key_of(const zend_execute_data *frame) {
    return (uintptr_t)frame / sizeof(zval);
}

const struct call *calls_innermost(const zend_execute_data *frame) {
    static const struct call none;
    for (; frame && calls_are_watched; frame = frame->prev_execute_data) {
        const struct call *call = zend_hash_index_find_ptr(&calls->open, key_of(frame));
        if (call) return call;
    }
    return &none;
}

static void begin_span(struct call *call, const zend_function *function) {
    FOR_EACH_OF_CLASS(call, classes.Trace, {
        zend_string *name = attribute_text_or_target(PROPERTY(each, 0), function);
        if (!call->span) call->span = span_begin(name, NULL, NULL);
        zend_string_release(name);
    })
}

// The loop also comes here after an interrupt, in the middle of a function.
static bool is_new_call(const zend_execute_data *frame) {
    const zend_function *function = frame->func;
    if (function->common.fn_flags & ZEND_ACC_CALL_VIA_TRAMPOLINE) return false;
    bool is_at_start = !ZEND_USER_CODE(function->type) || ZEND_CALL_INFO(frame) & ZEND_CALL_GENERATOR ||
                       frame->opline <= function->op_array.opcodes + function->op_array.num_args;
    return is_at_start && !zend_hash_index_exists(&calls->open, key_of(frame));
}

bool calls_note_entry(zend_execute_data *frame) {
    bool is_recording = calls->profile == PROFILE_RECORDING;
    // No code of PHP's may run as a generator resumes, since an exception would be thrown at the wrong place.
    bool resumes = ZEND_CALL_INFO(frame) & ZEND_CALL_GENERATOR;
    bool has_attributes = !resumes && attributes_may_matter(frame->func);
    if ((!is_recording && !has_attributes) || EG(exception) || !is_new_call(frame)) return true;
    HashTable *attributes = has_attributes ? attributes_of(frame->func) : NULL;
    if (!is_recording && !attributes && !EG(exception)) return true;

    const struct call *caller = calls_innermost(frame->prev_execute_data);
    struct call *call = emalloc(sizeof *call);
    *call = (struct call){.profiled = caller->profiled, .depth = caller->depth, .attributes = attributes};
    zend_hash_index_update_ptr(&calls->open, key_of(frame), call);
    begin_span(call, frame->func);
    if (is_recording) profiler_enter(call, frame->func);
    if (!EG(exception)) decorators_enter(call, frame);

    // This call only makes the generator, and its frame is gone by the time that the loop says so.
    bool makes_generator = !resumes && frame->func->common.fn_flags & ZEND_ACC_GENERATOR;
    if (makes_generator || EG(exception)) {
        if (frame->return_value) ZVAL_UNDEF(frame->return_value);
        calls_note_exit(frame);
    }
    return !EG(exception);
}

// A generator's frame may have been freed. It has no decorators, so only the address is used.
void calls_note_exit(zend_execute_data *frame) {
    struct call *call = zend_hash_index_find_ptr(&calls->open, key_of(frame));
    if (!call) return;
    if (call->context) decorators_leave(call, frame);
    zend_hash_index_del(&calls->open, key_of(frame));
    if (call->is_profiled) profiler_leave(call);
    span_end(call->span);
    free_call(call);
}
