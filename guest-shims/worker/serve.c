#include "worker/serve.h"
#include "sapi/error_handler.h"
#include "sapi/opcache.h"
#include "worker/abandoned_frames.h"
#include "worker/body_stream.h"
#include "worker/cleanup.h"
#include "worker/connections/claims.h"
#include "worker/failure.h"
#include "worker/shutdown_functions.h"
#include "worker/switching.h"
#include <ext/standard/head.h>
#include <php_variables.h>

struct request_hooks request_hooks;

static void resume(struct task *task) {
    current_request = request_in_flight(task->id);
    globals_resume(&current_request->globals);
    request_hooks.resume();
    // All requests share the interrupt flag, and another may have cleared it meanwhile.
    if (current_request->must_stop || task->interrupted || task->is_cancelled || ZEND_HAS_OOM())
        zend_atomic_bool_store_ex(&EG(vm_interrupt), true);
    if (task->lost_descriptor) {
        task->lost_descriptor = false;
        zend_error_noreturn(E_ERROR, "Another request closed the file or connection that this one was waiting on");
    }
}

// Gives the request a VM stack of its own. PHP sees it as a main script, not a Fiber, so an event loop can run in it.
static void start_executor(struct request *request) {
    static zend_function nameless = {.type = ZEND_INTERNAL_FUNCTION};
    request->fiber_context = (zend_fiber_context){.handle = &request->thread, .status = ZEND_FIBER_STATUS_RUNNING};
    EG(main_fiber_context) = EG(current_fiber_context) = &request->fiber_context;
    EG(vm_stack) = zend_vm_stack_new_page(ZEND_FIBER_VM_STACK_SIZE, NULL);
    EG(vm_stack_top) = EG(vm_stack)->top;
    EG(vm_stack_end) = EG(vm_stack)->end;
    EG(vm_stack_page_size) = ZEND_FIBER_VM_STACK_SIZE;
    // With a frame below it, an exception that leaves the handler comes back here instead of causing a bailout.
    zend_execute_data *bottom = zend_vm_stack_push_call_frame(ZEND_CALL_TOP_FUNCTION, &nameless, 0, NULL);
    bottom->prev_execute_data = NULL;
    EG(current_execute_data) = bottom;
    zend_call_stack_init();
}

static void open_input_and_output(void) {
    php_output_activate();
    zend_set_timeout(EG(timeout_seconds), false);
    sapi_activate();
    ZCG(request_time) = (time_t)sapi_get_request_time();
    opcache_catch_up();
    if (PG(expose_php)) sapi_add_header(SAPI_PHP_VERSION_HEADER, sizeof SAPI_PHP_VERSION_HEADER - 1, true);
    if (PG(output_handler) && *PG(output_handler)) {
        zval name;
        ZVAL_STRING(&name, PG(output_handler));
        php_output_start_user(&name, 0, PHP_OUTPUT_HANDLER_STDFLAGS);
        zval_ptr_dtor(&name);
    } else if (PG(output_buffering) && !current_request->handler->run_task) {
        php_output_start_user(NULL, PG(output_buffering) > 1 ? PG(output_buffering) : 0, PHP_OUTPUT_HANDLER_STDFLAGS);
    } else if (PG(implicit_flush)) {
        php_output_set_implicit_flush(true);
    }
    // PHP creates some superglobals only when it compiles code that names them, but the handler is already compiled.
    ZEND_HASH_MAP_FOREACH_PTR(CG(auto_globals), zend_auto_global * global) {
        if (!global->auto_global_callback || zend_string_equals_literal(global->name, "_ENV")) continue;
        global->auto_global_callback(global->name);
        global->armed = false;
    }
    ZEND_HASH_FOREACH_END();
    php_zlib_module_entry.request_startup_func(MODULE_PERSISTENT, php_zlib_module_entry.module_number);
}

// The part of `php_request_startup` that is about one request.
static void start_up(void) {
    PG(during_request_startup) = true;
    // Under PHP-FPM no error handler is set yet when PHP warns that the input is too large, and the script still runs.
    WITHOUT_ERROR_HANDLER(open_input_and_output());
    session_module_entry.request_startup_func(MODULE_PERSISTENT, session_module_entry.module_number);
    PG(during_request_startup) = false;
    request_hooks.begin();
}

static void call_handler(void) {
    if (current_request->handler->run_task) return current_request->handler->run_task();
    zval result;
    ZVAL_UNDEF(&result);
    zend_call_known_fcc(&current_request->handler->callable, &result, 0, NULL, NULL);
    zval_ptr_dtor(&result);
}

// Laravel Octane and Symfony boot inside their first request, and set their error handlers there.
static bool has_booted;

static void call_shutdown_functions(void) {
    if (request_ends_script(current_request)) {
        shutdown_functions_take_from_script();
    } else if (current_request->handler->is_exclusive && !has_booted) {
        shutdown_functions_keep_error_reporters();
    }
    if (!current_request->handler->run_task) php_call_shutdown_functions();
}

static void release_resources(void) {
    request_hooks.release_resources();
}

static void end_extension(void) {
    request_hooks.end();
}

// FrankenPHP's scripts still use the request's objects and connections after the handler returns. For them, loop.c runs
// these two steps later.
static void collect_own_garbage(void) {
    if (!current_request->handler->is_exclusive) cleanup_collect_garbage(current_request);
}

static void clean_up_resources(void) {
    if (!current_request->handler->is_exclusive) cleanup_resources(current_request);
}

static void save_session(void) {
    php_session_flush(true);
}

static void release_globals(void) {
    struct request *request = current_request;
    enum persistence persistence = !request->handler->is_exclusive ? PERSIST_NOTHING
                                   : has_booted                    ? PERSIST_SETTINGS
                                                                   : PERSIST_SETTINGS_AND_HANDLERS;
    has_booted |= request->outcome == OUTCOME_COMPLETED && SG(sapi_headers).http_response_code < 500;
    globals_release(persistence);
}

// In the order of `php_request_shutdown`. A step that fails does not stop the later ones.
static void (*const shutdown_steps[])(void) = {
    call_shutdown_functions,
    php_free_shutdown_functions,
    abandoned_frames_release,
    collect_own_garbage,
    release_resources,
    php_output_end_all,
    save_session,
    end_extension,
    php_output_deactivate,
    release_globals,
    php_free_shutdown_functions,
    abandoned_frames_release,
    clean_up_resources,
    body_stream_close,
    sapi_deactivate_module,
    sapi_deactivate_destroy,
};
// clang-format on

void request_serve(struct request *request, const struct handler *handler) {
    memset(request, 0, offsetof(struct request, globals));
    request->task = current_task;
    request->handler = handler;
    current_task->shares = switching_is_allowed;
    current_task->resume = resume;
    request_register(request);

    cleanup_begin(request);
    globals_begin(&request->globals, handler->is_exclusive);
    start_executor(request);
    handler->run_task ? exchange_open_for_task(&request->exchange)
                      : exchange_open(&request->exchange, failure_stop_soon);
    failure_run_step(start_up);
    if (request->outcome == OUTCOME_COMPLETED && !request->exchange.body_failed) failure_run_step(call_handler);
    for (size_t i = 0; i < sizeof shutdown_steps / sizeof *shutdown_steps; i++) failure_run_step(shutdown_steps[i]);

    if (handler->is_exclusive) exchange_finish(&request->exchange);
    exchange_close(&request->exchange);
    globals_end(&request->globals);
    zend_vm_stack_destroy();
    // The task does not wait again, so no other request can start waiting for these claims after they are released.
    claims_release(request);
    request_unregister(request);
    current_task->shares = NULL;
}
