// The watched calls that have begun and not yet returned, and the state that a request keeps for watching them.
#pragma once
#include "extension/classes.h"
#include "host.h"
#include "worker/globals/watched_calls.h"

// The state of one watched call, from its entry to its return.
struct call {
    // The state of the call's request. It is NULL once that request has ended, which a call in a Fiber can outlive. The
    // ids below are valid only in that request.
    struct calls *request;
    zend_fiber_context *fiber;

    // The innermost call that is in the profile: this one, or one of its callers.
    host_profiles_call_t profiled;
    bool is_profiled;
    uint64_t started_at;
    size_t heap_at_start;

    host_spans_span_t span;

    // How many decorated calls are open, counting this one.
    uint32_t depth;
    // The decorators among the first `decorated` entries of `attributes` have had `before()` called.
    uint32_t decorated;
    zend_object *context;

    // The instances of the attributes that apply to the call: its class's, then its own. NULL if there are none.
    HashTable *attributes;
};

struct calls {
    // A cache of attribute instances, by function and attribute.
    HashTable attributes;
    // References to the lists that contain those attributes, so that their addresses, which are cache keys, are not
    // reused.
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

// The open call of this frame or of its nearest watched caller. If there is none, returns a call that is all zeroes.
const struct call *calls_innermost(const zend_execute_data *frame);

// Runs the statement for each of a call's attributes, with the instance as `each` and its index as `i`.
#define FOR_EACH_ATTRIBUTE(call, ...)                                                           \
    for (uint32_t i = 0; (call)->attributes && i < zend_array_count((call)->attributes); i++) { \
        zend_object *each = Z_OBJ((call)->attributes->arPacked[i]);                             \
        __VA_ARGS__;                                                                            \
    }

#define FOR_EACH_OF_CLASS(call, class, ...) \
    FOR_EACH_ATTRIBUTE(call, if (instanceof_function(each->ce, class)) __VA_ARGS__)

// A property of a built-in class's object, by its index in the class.
#define PROPERTY(object, place) OBJ_PROP_NUM(object, place)
