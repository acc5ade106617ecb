#include "extension/calls/open_calls.h"
#include <zend_observer.h>

// `calls` points here until something is watched, which saves an allocation in most requests.
static struct calls unwatched;

// The open calls of all requests, by the address of their frame.
static HashTable open_calls;

void call_free(struct call *call) {
    if (call->context) OBJ_RELEASE(call->context);
    if (call->attributes) zend_array_destroy(call->attributes);
    efree(call);
}

// Drops the calls that a fatal error has left open in a destroyed Fiber. They are leaked, since no destructor may run
// here.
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

void calls_reset(void) {
    calls = &unwatched;
    calls_are_watched = false;
}

void calls_end(void) {
    struct calls *ended = calls;
    calls = NULL;
    calls_are_watched = false;
    if (!ended || ended == &unwatched) return;
    // Free the calls that a fatal error has left open. A decorated call in a Fiber is kept, because it may still resume
    // and its C frame points to it.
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
    while (zend_ptr_stack_num_elements(&left) > 0) call_free(zend_ptr_stack_pop(&left));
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

void open_calls_add(const zend_execute_data *frame, struct call *call) {
    zend_hash_index_update_ptr(&open_calls, key_of(frame), call);
}

struct call *open_calls_find(const zend_execute_data *frame) {
    return zend_hash_index_find_ptr(&open_calls, key_of(frame));
}

void open_calls_remove(const zend_execute_data *frame) {
    zend_hash_index_del(&open_calls, key_of(frame));
}

const struct call *calls_innermost(const zend_execute_data *frame) {
    static const struct call none;
    for (; frame && calls_are_watched; frame = frame->prev_execute_data) {
        const struct call *call = open_calls_find(frame);
        if (call && call->request == calls) return call;
    }
    return &none;
}
