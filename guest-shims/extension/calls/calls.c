#include "extension/calls/calls.h"
#include "extension/apm/apm.h"
#include "extension/calls/attributes.h"
#include "extension/calls/decorators.h"
#include "extension/calls/profiler.h"
#include "base/settings.h"
#include <zend_observer.h>

bool calls_are_watched;
struct calls *calls;

// Stands for `calls` until something is watched.
static struct calls unwatched;

// Those of all requests, by the address of the frame.
static HashTable open_calls;

static void free_call(struct call *call) {
    if (call->context) OBJ_RELEASE(call->context);
    if (call->attributes) zend_array_destroy(call->attributes);
    efree(call);
}

// Only a fatal error leaves any, and no destructor may run here.
static void forget_those_in(zend_fiber_context *fiber) {
    ZEND_HASH_FOREACH_NUM_KEY_PTR(&open_calls, zend_ulong key, struct call * call) {
        if (call->fiber == fiber) zend_hash_index_del(&open_calls, key);
    }
    ZEND_HASH_FOREACH_END();
}

void calls_install(void) {
    zend_hash_init(&open_calls, 8, NULL, NULL, true);
    zend_observer_fiber_destroy_register(forget_those_in);
}

static void release_list(zval *list) {
    zend_hash_release(Z_PTR_P(list));
}

bool calls_watch(void) {
    if (calls == &unwatched) {
        calls = ecalloc(1, sizeof *calls);
        zend_hash_init(&calls->attributes, 8, NULL, ZVAL_PTR_DTOR, false);
        zend_hash_init(&calls->attribute_lists, 8, NULL, release_list, false);
    }
    return calls_are_watched = calls;
}

void calls_resume(void) {
    if (settings.instruments.has_apm || decorators_exist()) calls_watch();
}

void calls_begin(void) {
    calls = &unwatched;
    calls_are_watched = false;
    calls_resume();
    profiler_begin();
}

void calls_end(void) {
    struct calls *ended = calls;
    calls = NULL;
    calls_are_watched = false;
    if (!ended || ended == &unwatched) return;
    // A fatal error leaves some. A decorated one in a Fiber may yet go on, and its frame on C's stack points to it.
    zend_ptr_stack left;
    zend_ptr_stack_init(&left);
    ZEND_HASH_FOREACH_NUM_KEY_PTR(&open_calls, zend_ulong key, struct call * call) {
        if (call->request != ended) continue;
        call->request = NULL;
        if (call->context && call->fiber != EG(main_fiber_context)) continue;
        zend_hash_index_del(&open_calls, key);
        zend_ptr_stack_push(&left, call);
    }
    ZEND_HASH_FOREACH_END();
    while (zend_ptr_stack_num_elements(&left) > 0) free_call(zend_ptr_stack_pop(&left));
    zend_ptr_stack_destroy(&left);
    zend_hash_destroy(&ended->attributes);
    zend_hash_destroy(&ended->attribute_lists);
    efree(ended);
}

void calls_forget_all(void) {
    zend_hash_clean(&open_calls);
}

void calls_forget_profile(void) {
    ZEND_HASH_FOREACH_PTR(&open_calls, struct call * call) {
        if (call->request == calls) call->profiled = call->is_profiled = 0;
    }
    ZEND_HASH_FOREACH_END();
}

static zend_ulong key_of(const zend_execute_data *frame) {
    return (uintptr_t)frame / sizeof(zval);
}

const struct call *calls_innermost(const zend_execute_data *frame) {
    static const struct call none;
    for (; frame && calls_are_watched; frame = frame->prev_execute_data) {
        const struct call *call = zend_hash_index_find_ptr(&open_calls, key_of(frame));
        if (call && call->request == calls) return call;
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
    return is_at_start && !zend_hash_index_exists(&open_calls, key_of(frame));
}

bool calls_note_entry(zend_execute_data *frame) {
    bool is_recording = calls->profile == PROFILE_RECORDING;
    // No code of PHP's may run as a generator resumes, since an exception would be thrown at the wrong place.
    bool resumes = ZEND_CALL_INFO(frame) & ZEND_CALL_GENERATOR;
    bool has_attributes = !resumes && attributes_may_matter(frame->func);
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
    zend_hash_index_update_ptr(&open_calls, key_of(frame), call);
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
    struct call *call = zend_hash_index_find_ptr(&open_calls, key_of(frame));
    if (!call) return;
    if (call->context) decorators_leave(call, frame);
    zend_hash_index_del(&open_calls, key_of(frame));
    if (calls && call->request == calls) {
        if (call->is_profiled) profiler_leave(call);
        span_end(call->span);
    }
    free_call(call);
}
