// `oxphp_async()`, and the functions that await its promises.
#include "base/settings.h"
#include "extension/deadline.h"
#include "extension/marshalling/closures.h"
#include <zend_closures.h>

enum { MAX_PROMISES_AT_ONCE = 1 << 16 };

// A longer timeout than this counts as no timeout.
static const double MAX_TIMEOUT_SECONDS = 1e9;

static bool is_enabled(void) {
    return settings.has_async_workers ||
           THROW(AsyncException, "Async pool is disabled. Set ASYNC_WORKERS > 0 to enable.");
}

static void dispatch(zval *description, zval *arguments, zval *return_value) {
    struct writer writer = writer_for_task();
    bool is_written = write_value(&writer, description) && write_value(&writer, arguments);
    host_shared_value_t *call = is_written ? writer_stage(&writer) : NULL;
    host_promises_promise_t promise;
    host_promises_refusal_t refusal;
    if (call && host_promises_dispatch(call, &promise, &refusal)) {
        RETVAL_LONG(promise);
    } else if (call) {
        THROW(AsyncException, "Failed to dispatch async task (%s)",
              refusal == HOST_PROMISES_REFUSAL_NO_ROOM     ? "no memory left"
              : refusal == HOST_PROMISES_REFUSAL_CANCELLED ? "this task is cancelled"
                                                           : "pool full");
    }
    writer_free(&writer);
}

PHP_FUNCTION(oxphp_async) {
    zend_object *closure;
    zval *positional, description, arguments;
    uint32_t count;
    HashTable *named;
    ZEND_PARSE_PARAMETERS_START(1, -1)
    Z_PARAM_OBJ_OF_CLASS(closure, zend_ce_closure)
    Z_PARAM_VARIADIC_WITH_NAMED(positional, count, named)
    ZEND_PARSE_PARAMETERS_END();
    if (!is_enabled() || !closure_describe(closure, &description)) RETURN_THROWS();
    array_init_size(&arguments, count);
    for (uint32_t i = 0; i < count; i++) zval_add_ref(zend_hash_next_index_insert(Z_ARRVAL(arguments), &positional[i]));
    if (named) zend_hash_copy(Z_ARRVAL(arguments), named, zval_add_ref);
    dispatch(&description, &arguments, return_value);
    zval_ptr_dtor(&description);
    zval_ptr_dtor(&arguments);
}

typedef host_promises_list_promise_t promise_list;

static struct deadline deadline_of_seconds(double seconds) {
    return seconds > 0 && seconds <= MAX_TIMEOUT_SECONDS ? deadline_after(seconds * 1e9) : NO_DEADLINE;
}

// Copies an array of promise ids into `promises`. Returns false if it has thrown.
static bool list_promises(HashTable *given, promise_list *promises) {
    if (zend_hash_num_elements(given) > MAX_PROMISES_AT_ONCE)
        return THROW(AsyncException, "At most %d promises can be awaited at once", MAX_PROMISES_AT_ONCE);
    ZEND_HASH_FOREACH_VAL(given, zval * promise) {
        ZVAL_DEREF(promise);
        if (Z_TYPE_P(promise) != IS_LONG) {
            zend_argument_type_error(1, "must contain only integers");
            return false;
        }
        promises->ptr[promises->len++] = Z_LVAL_P(promise);
    }
    ZEND_HASH_FOREACH_END();
    return true;
}

static void cancel(promise_list promises) {
    for (size_t i = 0; i < promises.len; i++) {
        host_promises_result_bytes_bytes_t outcome;
        if (!host_promises_take(promises.ptr[i], &outcome)) continue;
        zval unwanted;
        ZVAL_NULL(&unwanted);
        outcome.is_err ? host_types_bytes_free(&outcome.val.err) : take_value(&outcome.val.ok, &unwanted);
        zval_ptr_dtor(&unwanted);
    }
}

// Waits for the first promise to settle, and returns its index. Returns -1 if it has thrown. A timeout also cancels all
// the promises.
static int first_of(promise_list promises, struct deadline deadline) {
    uint32_t index;
    if (WAIT_UNTIL(deadline, WAIT_SHARED, host_promises_wait(&promises, timeout, share, &index, &error))) return index;
    if (EG(exception)) return -1;
    if (errno == ETIMEDOUT) {
        cancel(promises);
        THROW(TimeoutException, "Async task timed out");
    } else {
        THROW(AsyncException, errno == ENOENT ? "Unknown promise: it is another request's, or has been awaited"
                                              : "There is no memory left to await promises");
    }
    return -1;
}

// Takes a settled promise's result. If the task has failed, returns false, and `result` is the exception to throw.
static bool collect(host_promises_promise_t promise, zval *result) {
    host_promises_result_bytes_bytes_t outcome;
    if (!host_promises_take(promise, &outcome)) abort();
    if (!outcome.is_err) {
        take_value(&outcome.val.ok, result);
        return true;
    }
    zval message;
    ZVAL_STR(&message,
             zend_string_concat2(ZEND_STRL("Async task failed: "), (char *)outcome.val.err.ptr, outcome.val.err.len));
    host_types_bytes_free(&outcome.val.err);
    object_init_with_constructor(result, classes.AsyncException, 1, &message, NULL);
    zval_ptr_dtor(&message);
    return false;
}

// Returns the first promise to settle, and stores its result. Returns NULL if it has thrown.
static host_promises_promise_t *await(promise_list promises, struct deadline deadline, zval *result) {
    int index = first_of(promises, deadline);
    if (index < 0) return NULL;
    if (collect(promises.ptr[index], result)) return &promises.ptr[index];
    zend_throw_exception_object(result);
    ZVAL_NULL(result);
    return NULL;
}

PHP_FUNCTION(oxphp_async_await) {
    zend_long promise;
    double seconds = 0;
    bool is_null;
    PARSE_ARGS("l|d!", &promise, &seconds, &is_null);
    if (is_enabled()) await((promise_list){&(uint64_t){promise}, 1}, deadline_of_seconds(seconds), return_value);
}

static void await_all(promise_list promises, double seconds, zval *return_value) {
    array_init(return_value);
    for (size_t i = 0; i < promises.len; i++) {
        zval result;
        if (!await((promise_list){&promises.ptr[i], 1}, deadline_of_seconds(seconds), &result)) return cancel(promises);
        add_index_zval(return_value, promises.ptr[i], &result);
    }
}

static void return_winner(host_promises_promise_t promise, zval *result, zval *return_value) {
    array_init(return_value);
    add_assoc_long(return_value, "id", promise);
    add_assoc_zval(return_value, "value", result);
}

static void await_race(promise_list promises, double seconds, zval *return_value) {
    zval result;
    host_promises_promise_t *winner = await(promises, deadline_of_seconds(seconds), &result);
    if (winner) return_winner(*winner, &result, return_value);
}

static void set_detail(zend_class_entry *class, const char *name, zval *value) {
    if (EG(exception)->ce == class) zend_update_property(class, EG(exception), name, strlen(name), value);
}

static void drop(promise_list *promises, host_promises_promise_t promise) {
    size_t kept = 0;
    for (size_t i = 0; i < promises->len; i++) {
        if (promises->ptr[i] != promise) promises->ptr[kept++] = promises->ptr[i];
    }
    promises->len = kept;
}

static void await_any(promise_list pending, double seconds, zval *return_value) {
    struct deadline deadline = deadline_of_seconds(seconds);
    zval errors, cancelled, result;
    // Insert placeholders, so that the errors keep the order in which the promises were given.
    array_init(&errors);
    for (size_t i = 0; i < pending.len; i++) add_index_null(&errors, pending.ptr[i]);
    for (int index; pending.len > 0 && (index = first_of(pending, deadline)) >= 0;) {
        host_promises_promise_t promise = pending.ptr[index];
        if (collect(promise, &result)) {
            return_winner(promise, &result, return_value);
            zval_ptr_dtor(&errors);
            return;
        }
        add_index_zval(&errors, promise, &result);
        drop(&pending, promise);
    }
    array_init(&cancelled);
    for (size_t i = 0; i < pending.len; i++) {
        if (zend_hash_index_del(Z_ARRVAL(errors), pending.ptr[i]) == SUCCESS)
            add_next_index_long(&cancelled, pending.ptr[i]);
    }
    if (!EG(exception))
        THROW(AggregateAsyncException, "All %" PRIu32 " async tasks failed", zend_array_count(Z_ARRVAL(errors)));
    set_detail(classes.AggregateAsyncException, "errorMap", &errors);
    set_detail(classes.TimeoutException, "partialErrors", &errors);
    set_detail(classes.TimeoutException, "cancelledPromiseIds", &cancelled);
    zval_ptr_dtor(&errors);
    zval_ptr_dtor(&cancelled);
}

static void await_several(INTERNAL_FUNCTION_PARAMETERS, typeof(await_all) *how) {
    HashTable *given;
    double seconds = 0;
    bool is_null;
    PARSE_ARGS("h|d!", &given, &seconds, &is_null);
    if (!is_enabled()) RETURN_THROWS();
    if (how != await_all && zend_hash_num_elements(given) == 0)
        RETURN_THROWING(AsyncException, "There is no promise to await");
    promise_list promises = {safe_emalloc(zend_hash_num_elements(given), sizeof *promises.ptr, 0), 0};
    if (list_promises(given, &promises)) how(promises, seconds, return_value);
    efree(promises.ptr);
}

PHP_FUNCTION(oxphp_async_await_all) {
    await_several(INTERNAL_FUNCTION_PARAM_PASSTHRU, await_all);
}

PHP_FUNCTION(oxphp_async_await_race) {
    await_several(INTERNAL_FUNCTION_PARAM_PASSTHRU, await_race);
}

PHP_FUNCTION(oxphp_async_await_any) {
    await_several(INTERNAL_FUNCTION_PARAM_PASSTHRU, await_any);
}
