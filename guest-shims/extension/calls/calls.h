// Watches calls of PHP's functions, for decorators, `#[Trace]` and the profiler. While none of them is in use, that
// costs the interpreter's loop one test for each call and each return.
#pragma once
#include "extension/classes.h"
#include "host.h"

// What is kept from a call's start to its end.
struct call {
    // Null once that request has ended, which a call in a Fiber can outlast. Its numbers mean nothing in any other.
    struct calls *request;
    zend_fiber_context *fiber;

    // The innermost call that is in the profile: this one, or one that it is beneath.
    host_profiles_call_t profiled;
    bool is_profiled;
    uint64_t started_at;
    size_t heap_at_start;

    host_spans_span_t span;

    // How many decorated calls it is beneath, with itself.
    uint32_t depth;
    // The decorators among the first `decorated` of its attributes have been entered.
    uint32_t decorated;
    zend_object *context;

    // The objects of those attributes, of its class and then its own, that mean something here. NULL for none.
    HashTable *attributes;
};

// Each request of a worker has its own of these two.
extern bool calls_are_watched;
extern struct calls *calls;

struct calls {
    // The objects of attributes, by function and attribute.
    HashTable attributes;
    // Those that the attributes are in, which are kept so that no other gets the address of one.
    HashTable attribute_lists;
    enum { PROFILE_OFF, PROFILE_RECORDING, PROFILE_PAUSED, PROFILE_FULL } profile;
};

void calls_install(void);

// For a request or a script: before its code runs, when it goes on after others have run, and at its end.
void calls_begin(void);
void calls_resume(void);
void calls_end(void);

// As PHP's heap is about to go.
void calls_forget_all(void);

// The calls that are open are in no profile from now on.
void calls_forget_profile(void);

// Watches the rest of the request. False if it has ended.
bool calls_watch(void);

// The interpreter's loop calls these. If the first is false, an exception is pending and the function must not run.
bool calls_note_entry(zend_execute_data *frame);
void calls_note_exit(zend_execute_data *frame);

// The innermost open call at or above this frame, or one that is all zeroes.
const struct call *calls_innermost(const zend_execute_data *frame);

// Runs the statement for each of a call's attributes, with the object as `each` and its place as `i`.
#define FOR_EACH_ATTRIBUTE(call, ...)                                                           \
    for (uint32_t i = 0; (call)->attributes && i < zend_array_count((call)->attributes); i++) { \
        zend_object *each = Z_OBJ((call)->attributes->arPacked[i]);                             \
        __VA_ARGS__;                                                                            \
    }

#define FOR_EACH_OF_CLASS(call, class, ...) \
    FOR_EACH_ATTRIBUTE(call, if (instanceof_function(each->ce, class)) __VA_ARGS__)

// A property of one of our attributes, by its place in the class.
#define PROPERTY(object, place) OBJ_PROP_NUM(object, place)
