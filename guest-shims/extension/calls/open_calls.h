// The watched calls that have begun and not yet returned, and the state that a request keeps for watching them.
#pragma once
#include "extension/classes.h"
#include "host.h"
#include "worker/globals/watched_calls.h"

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

struct calls {
    // The objects of attributes, by function and attribute.
    HashTable attributes;
    // Those that the attributes are in, which are kept so that no other gets the address of one.
    HashTable attribute_lists;
    enum { PROFILE_OFF, PROFILE_RECORDING, PROFILE_PAUSED, PROFILE_FULL } profile;
};

void calls_install(void);

// Starts a request or a script with nothing watched.
void calls_reset(void);

// Watches the rest of the current request. Returns false if it has ended.
bool calls_watch(void);

// Frees the state of the request or the script that is ending.
void calls_end(void);

// Empties the table without freeing the calls. Call it just before PHP's heap is freed.
void calls_forget_all(void);

// Detaches the current request's open calls from its profile, which is starting again.
void calls_forget_profile(void);

void open_calls_add(const zend_execute_data *frame, struct call *call);
struct call *open_calls_find(const zend_execute_data *frame);
void open_calls_remove(const zend_execute_data *frame);
void call_free(struct call *call);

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
