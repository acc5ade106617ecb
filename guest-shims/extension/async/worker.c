#include "extension/async/worker.h"
#include "base/errors.h"
#include "extension/async/declarations.h"
#include "extension/callback.h"
#include "extension/marshalling/closures.h"
#include "worker/loop.h"
#include "worker/recycling.h"
#include <sys/stat.h>

enum { REVALIDATE_SECONDS = 2 };

static typeof(zend_interrupt_function) interrupt_inner;
static time_t started_at, revalidated_at;

// An interrupt comes before an instruction. In the middle of a call's arguments or of a rope, an exception would free
// operands that do not exist yet.
static bool can_throw_here(void) {
    const zend_execute_data *frame = EG(current_execute_data);
    if (!frame || !frame->func || EG(exception)) return false;
    if (!ZEND_USER_CODE(frame->func->type)) return true;
    return !frame->call && frame->opline->opcode != ZEND_ROPE_ADD && frame->opline->opcode != ZEND_ROPE_END;
}

static void on_interrupt(zend_execute_data *frame) {
    interrupt_inner(frame);
    if (!current_task->is_cancelled) return;
    current_task->is_cancelled = !can_throw_here();
    if (current_task->is_cancelled) return zend_atomic_bool_store_ex(&EG(vm_interrupt), true);
    THROW(AsyncException, "Async task cancelled");
}

// Whether a file that a task has included has changed since the worker started. This worker cannot load it again.
static bool has_stale_code(void) {
    time_t now = time(NULL);
    if (now < revalidated_at + REVALIDATE_SECONDS || !ZCG(accel_directives).validate_timestamps) return false;
    revalidated_at = now;
    ZEND_HASH_MAP_FOREACH_STR_KEY(&EG(included_files), zend_string * path) {
        struct stat file;
        if (stat(ZSTR_VAL(path), &file) == 0 && file.st_ctime >= started_at) return true;
    }
    ZEND_HASH_FOREACH_END();
    return false;
}

// Allocates nothing from PHP's heap, which may be full.
static void fail_task(const char *kind, const char *message) {
    char *text;
    if (asprintf(&text, "[%s] %.*s", kind, MAX_TRANSFER, message) < 0) abort();
    host_promises_settle(&(host_shared_value_t){.data = *TEXT(text)}, true);
    free(text);
}

static void fail_with_last_error(void) {
    fail_task("Fatal error", PG(last_error_message) ? ZSTR_VAL(PG(last_error_message)) : "the task was stopped");
}

// Passes a pending exception to the awaiting request, and clears it. One that is unwinding the task stays pending.
static void fail_with_exception(void) {
    zend_object *exception = EG(exception);
    if (current_request->outcome >= OUTCOME_ABORTED) return fail_with_last_error();
    if (zend_is_unwind_exit(exception)) return fail_task("exit", "the task called exit()");
    zval scratch, *text = zend_read_property_ex(zend_get_exception_base(exception), exception,
                                                ZSTR_KNOWN(ZEND_STR_MESSAGE), true, &scratch);
    fail_task(ZSTR_VAL(exception->ce->name), Z_TYPE_P(text) == IS_STRING ? Z_STRVAL_P(text) : "");
    zend_clear_exception();
}

static void call_and_settle(zval *closure, HashTable *arguments) {
    struct callback callback;
    zend_fcall_info_init(closure, 0, CALLBACK(callback), NULL, NULL);
    callback.call.named_params = arguments;
    zval result;
    struct writer writer = writer_for_task();
    bool has_result = callback_call(&callback, &result, 0, NULL) && write_value(&writer, &result);
    host_shared_value_t *value = has_result ? writer_stage(&writer) : NULL;
    if (value) host_promises_settle(value, false);
    writer_free(&writer);
    zval_ptr_dtor(&result);
    zval_ptr_dtor(closure);
}

static void leave_to_fresh_worker(void) {
    zend_clear_exception();
    recycling_schedule(HOST_PROCESS_EXIT_REASON_SCHEDULED);
    host_promises_decline();
}

static void run_call(void) {
    if (has_stale_code()) return leave_to_fresh_worker();
    host_types_bytes_t call;
    host_promises_fetch(&call);
    zval description, arguments, closure;
    host_types_bytes_t rest = call;
    read_value(&rest, &description);
    read_value(&rest, &arguments);
    host_types_bytes_free(&call);
    declarations_have_clashed = false;
    if (closure_rebuild(&description, &closure)) {
        call_and_settle(&closure, Z_ARRVAL(arguments));
    } else if (declarations_have_clashed && exchanges_opened > 1) {
        leave_to_fresh_worker();
    }
    if (EG(exception)) fail_with_exception();
    zval_ptr_dtor(&description);
    zval_ptr_dtor(&arguments);
}

static void run_task(void) {
    zend_try {
        run_call();
    }
    zend_catch {
        fail_with_last_error();
        zend_bailout();
    }
    zend_end_try();
}

void async_worker_run(void) {
    started_at = revalidated_at = time(NULL);
    interrupt_inner = zend_interrupt_function;
    zend_interrupt_function = on_interrupt;
    declarations_install();
    // A task has no `max_execution_time`. The host still enforces the tenant's limits.
    EG(timeout_seconds) = 0;
    loop_enter(&(struct handler){.run_task = run_task});
}
