#include "worker/failure.h"
#include "sapi/time_limit.h"
#include "worker/abandoned_frames.h"
#include <zend_exceptions.h>
#include <zend_observer.h>

// Reporting an exception frees it, which can run a destructor that throws another, and so on without end.
enum { MAX_REPORTS = 4 };

static typeof(zend_error_cb) report_error;
static typeof(zend_interrupt_function) interrupt_script;

// Unwinds the request as `exit` does. Unlike a bailout, this frees each frame. No `catch` or `finally` block runs.
static void unwind(void) {
    if (!EG(current_execute_data)) zend_bailout();
    zend_clear_exception();
    zend_throw_unwind_exit();
    // An interrupt comes before its instruction has run, so PHP must not free that instruction's operands.
    const zend_function *function = EG(current_execute_data)->func;
    if (function && ZEND_USER_CODE(function->type)) {
        EG(opline_before_exception) = NULL;
        current_request->may_have_leaked = true;
    }
}

void failure_stop_soon(void) {
    current_request->must_stop = true;
    zend_atomic_bool_store_ex(&EG(vm_interrupt), true);
}

static void on_interrupt(zend_execute_data *frame) {
    struct request *request = current_request;
    if (!request) return interrupt_script(frame);
    if (!time_limit_report(E_ERROR | E_DONT_BAIL) && !request->must_stop) return;
    request->must_stop = false;
    request->was_unwound = true;
    request_raise_outcome(request, OUTCOME_ABORTED);
    request->corrupted_worker |= is_loading_code();
    unwind();
}

// PHP's handling of a fatal error would mark every object in the worker as destructed. This does everything else that
// it does.
static void on_error(int type, zend_string *file, uint32_t line, zend_string *message) {
    struct request *request = current_request;
    if (!request || !(type & E_FATAL_ERRORS) || type & E_DONT_BAIL) return report_error(type, file, line, message);
    report_error(type | E_DONT_BAIL, file, line, message);
    request_raise_outcome(request, OUTCOME_FATAL);
    zend_set_memory_limit(PG(memory_limit));
    if (CG(in_compilation) && type & (E_COMPILE_ERROR | E_PARSE)) {
        shutdown_compiler();
        zend_init_compiler_data_structures();
    }
    // At the memory limit PHP unwinds the frames itself, unless an allocation has failed in the middle of something.
    if (EG(delayed_oom).state != ZEND_OOM_STATE_HANDLING) {
        request->corrupted_worker |= zend_alloc_in_memory_limit_error_reporting();
        if (!zend_alloc_in_memory_limit_error_reporting()) abandoned_frames_collect(request);
        // A few functions catch a bailout and return. The frames that it was meant to skip must not run on.
        failure_stop_soon();
    }
    zend_bailout();
}

static bool is_stack_overflow(zend_object *exception) {
    if (exception->ce != zend_ce_error) return false;
    zval scratch, *text = zend_read_property_ex(exception->ce, exception, ZSTR_KNOWN(ZEND_STR_MESSAGE), true, &scratch);
    return Z_TYPE_P(text) == IS_STRING && zend_string_starts_with_literal(Z_STR_P(text), "Maximum call stack size");
}

static void report_exception(struct request *request) {
    zend_object *exception = EG(exception);
    if (zend_is_unwind_exit(exception) || zend_is_graceful_exit(exception)) {
        request_raise_outcome(request, OUTCOME_EXITED);
    } else {
        request_raise_outcome(request, is_stack_overflow(exception) ? OUTCOME_FATAL : OUTCOME_ABORTED);
    }
    zend_exception_error(exception, E_ERROR);
}

static void report_exceptions(struct request *request) {
    for (int count = 0; EG(exception) && count < MAX_REPORTS; count++) report_exception(request);
    if (!EG(exception)) return;
    // Leak the last exception. It is freed when the worker is replaced.
    EG(exception) = NULL;
    request->corrupted_worker = true;
    request_raise_outcome(request, OUTCOME_FATAL);
}

// Restores the engine's state after a bailout. A bailout disables the cycle collector, and one from inside the
// collector leaves it marked as running for good.
static void recover_from_bailout(struct request *request, bool gc_was_protected) {
    zend_gc_status collector;
    zend_gc_get_status(&collector);
    request->corrupted_worker |= collector.active || zend_fiber_switch_blocked();
    if (!collector.active) gc_protect(gc_was_protected);
    CG(unclean_shutdown) = false;
    request->engine_calls = 0;
    EG(fake_scope) = NULL;
    EG(error_handling) = EH_NORMAL;
    EG(active_fiber) = NULL;
    EG(record_errors) = false;
    zend_free_recorded_errors();
    if (EG(in_autoload)) zend_hash_clean(EG(in_autoload));
}

void failure_run_step(void (*step)(void)) {
    struct request *request = current_request;
    zend_execute_data *bottom = EG(current_execute_data);
    bool gc_was_protected = !gc_enabled() && gc_protected();
    zend_try {
        step();
        EG(current_execute_data) = bottom;
        report_exceptions(request);
    }
    zend_catch {
        EG(exception) = NULL;
    }
    zend_end_try();
    EG(current_execute_data) = bottom;
    // PHP catches many bailouts itself, so `zend_catch` does not see them all.
    if (CG(unclean_shutdown)) recover_from_bailout(request, gc_was_protected);
    if (EG(delayed_oom).state == ZEND_OOM_STATE_HANDLED) EG(delayed_oom).state = ZEND_OOM_STATE_NONE;
    // A pending stop applies only to the step during which it was requested.
    request->must_stop = false;
}

void failure_install(void) {
    report_error = zend_error_cb;
    zend_error_cb = on_error;
    interrupt_script = zend_interrupt_function;
    zend_interrupt_function = on_interrupt;
}

static int script_reports;

// Outside a worker's request the script is ending, so no more destructors need run, as after any other fatal error.
static void count_script_report(int type, zend_string *, uint32_t, zend_string *) {
    // An error handler may deal with E_USER_ERROR, and the script then goes on.
    bool is_uncaught_exception = type & E_FATAL_ERRORS && type & E_DONT_BAIL;
    if (current_request || !is_uncaught_exception || !is_serving || !EG(active)) return;
    if (++script_reports >= MAX_REPORTS) zend_objects_store_mark_destructed(&EG(objects_store));
}

void failure_watch_scripts(void) {
    zend_observer_error_register(count_script_report);
}

void failure_begin_script(void) {
    script_reports = 0;
}
