// The exports of wit/guest.wit. They are written by hand because wit-bindgen cannot generate stackful async exports.
//
// Each export starts on another thread's stack, so none may have a stack frame: see task/stack.h.
#include "extension/apm/built_ins.h"
#include "extension/async/worker.h"
#include "extension/calls/calls.h"
#include "host.h"
#include "libc/process.h"
#include "sapi/classic.h"
#include "sapi/opcache.h"
#include "startup/base_image.h"
#include "startup/cli.h"
#include "startup/server.h"
#include "startup/tenant_image.h"
#include "task/task.h"
#include "worker/loop.h"
#include <stdlib.h>

#define EXPORT(name) __attribute__((export_name(name)))
#define RETURN_OF(name) __attribute__((import_module("[export]$root"), import_name("[task-return]" name)))

enum readiness { FAILED, NEEDS_BLANK_IMAGE, ONE_REQUEST_AT_A_TIME, MANY_REQUESTS };

RETURN_OF("prepare") void return_from_prepare(void);
RETURN_OF("boot") void return_from_boot(enum readiness readiness);
RETURN_OF("precompile") void return_from_precompile(enum readiness readiness);
RETURN_OF("freeze") void return_from_freeze(void *address, size_t length);
RETURN_OF("handle") void return_from_handle(void);
RETURN_OF("retire") void return_from_retire(void);

void __wasm_call_ctors(void);

// The generated bindings refer to this. The world's description is added after linking.
void __component_type_object_force_link_host(void) {}

// Runs the constructors once. Because the program calls them itself, wasm-ld does not add a call to every export.
static void start(void) {
    static bool has_started;
    if (!has_started) __wasm_call_ctors();
    has_started = true;
}

// This runs before any image is mapped, so it cannot use initialised data.
EXPORT("layout") volatile uintptr_t *export_layout(uint32_t pages) {
    static volatile uintptr_t result[13];
    if (pages > __builtin_wasm_memory_size(0)) __builtin_wasm_memory_grow(0, pages - __builtin_wasm_memory_size(0));
    volatile uintptr_t *field = result;
    *field++ = 0;
    *field++ = __builtin_wasm_memory_size(0) << 16;
    *field++ = (uintptr_t)&EG(vm_interrupt);
    *field++ = 1;
    *field++ = (uintptr_t)&EG(current_execute_data);
    *field++ = offsetof(zend_execute_data, prev_execute_data);
    *field++ = offsetof(zend_execute_data, func);
    *field++ = offsetof(zend_execute_data, opline);
    *field++ = offsetof(zend_op, lineno);
    *field++ = offsetof(zend_op_array, type);
    *field++ = offsetof(zend_op_array, function_name);
    *field++ = offsetof(zend_op_array, filename);
    *field++ = offsetof(zend_string, val);
    return result;
}

EXPORT("[async-lift-stackful]run") void export_run(void) {
    start();
    process_load_settings();
    task_run(0, cli_run);
    abort();
}

static void prepare(void) {
    if (!base_image_prepare()) abort();
}

EXPORT("[async-lift-stackful]prepare") void export_prepare(void) {
    start();
    if (!task_run(0, prepare)) abort();
    return_from_prepare();
}

static void announce_loop(bool many_requests) {
    return_from_boot(many_requests ? MANY_REQUESTS : ONE_REQUEST_AT_A_TIME);
}

// How far PHP has started, not counting a worker script.
static enum readiness readiness;

// Starts PHP with the tenant's settings. A tenant's image has started already, and a base image has started its
// modules.
static void take_settings(void) {
    if (readiness == ONE_REQUEST_AT_A_TIME) return tenant_image_resume();
    process_load_settings();
    if (is_serving) {
        readiness = base_image_adopt_settings() ? ONE_REQUEST_AT_A_TIME : NEEDS_BLANK_IMAGE;
    } else {
        readiness = server_start() ? ONE_REQUEST_AT_A_TIME : FAILED;
    }
    if (readiness != ONE_REQUEST_AT_A_TIME) return;
    apm_install();
    calls_watch_built_ins();
}

static host_scripts_list_bytes_t scripts;

static void precompile(void) {
    take_settings();
    for (size_t i = 0; i < scripts.len && readiness == ONE_REQUEST_AT_A_TIME; i++) opcache_precompile(scripts.ptr[i]);
    host_scripts_list_bytes_free(&scripts);
}

EXPORT("[async-lift-stackful]precompile") void export_precompile(host_types_bytes_t *paths, size_t count) {
    start();
    scripts = (host_scripts_list_bytes_t){paths, count};
    return_from_precompile(task_run(0, precompile) ? readiness : FAILED);
}

EXPORT("[async-lift-stackful]freeze") void export_freeze(void) {
    if (!task_run(0, tenant_image_freeze)) abort();
    return_from_freeze(opcache_arena().ptr, opcache_arena().len);
}

static void boot(void) {
    take_settings();
    if (readiness != ONE_REQUEST_AT_A_TIME || !settings.worker.is_some || loop_is_entered()) {
        return_from_boot(readiness);
    } else if (!loop_run_script(settings_is_async_worker() ? async_worker_run : NULL, announce_loop)) {
        return_from_boot(FAILED);
    }
}

EXPORT("[async-lift-stackful]boot") void export_boot(void) {
    start();
    if (!task_run(0, boot)) return_from_boot(FAILED);
}

static void handle(void) {
    tenant_image_resume();
    settings.worker.is_some ? loop_serve() : classic_serve();
}

EXPORT("[async-lift-stackful]handle") void export_handle(uint32_t task) {
    static host_http_list_bytes_t no_headers;
    if (!task_run(task, handle) && !settings_is_async_worker()) host_http_respond(503, &no_headers);
    return_from_handle();
}

EXPORT("[async-lift-stackful]retire") void export_retire(void) {
    if (settings.worker.is_some) task_run(0, loop_retire);
    return_from_retire();
}
