// The exports of wit/guest.wit, by hand because wit-bindgen cannot make stackful ones.
//
// Each starts on a borrowed stack, so none may have a frame: see task/stack.h.
#include "host.h"
#include "sapi/sapi.h"
#include "task/task.h"
#include "worker/loop.h"
#include <stdlib.h>

#define EXPORT(name) __attribute__((export_name(name)))
#define RETURN_OF(name) __attribute__((import_module("[export]$root"), import_name("[task-return]" name)))

enum readiness { FAILED, NEEDS_BLANK_IMAGE, ONE_REQUEST_AT_A_TIME, MANY_REQUESTS };

RETURN_OF("prepare") void return_from_prepare(void);
RETURN_OF("boot") void return_from_boot(enum readiness readiness);
RETURN_OF("handle") void return_from_handle(void);
RETURN_OF("retire") void return_from_retire(void);

void __wasm_call_ctors(void);

// The generated bindings refer to this. The world's description is added after linking.
void __component_type_object_force_link_host(void) {}

// With this call in the program, wasm-ld does not add one to every export.
static void start(void) {
    static bool has_started;
    if (!has_started) __wasm_call_ctors();
    has_started = true;
}

EXPORT("layout") uintptr_t *export_layout(void) {
    static uintptr_t lists[4];
    lists[0] = 0;
    lists[1] = __builtin_wasm_memory_size(0) << 16;
    lists[2] = (uintptr_t)&EG(vm_interrupt);
    lists[3] = 1;
    return lists;
}

EXPORT("[async-lift-stackful]run") void export_run(void) {
    start();
    settings_load();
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

static void boot(void) {
    bool is_prepared = is_serving;
    if (is_prepared ? !base_image_adopt_settings() : !server_start()) {
        return_from_boot(is_prepared ? NEEDS_BLANK_IMAGE : FAILED);
    } else if (!settings.worker.is_some) {
        return_from_boot(ONE_REQUEST_AT_A_TIME);
    } else if (!loop_run_script(announce_loop)) {
        return_from_boot(FAILED);
    }
}

EXPORT("[async-lift-stackful]boot") void export_boot(void) {
    start();
    settings_load();
    if (!task_run(0, boot)) return_from_boot(FAILED);
}

EXPORT("[async-lift-stackful]handle") void export_handle(uint32_t task) {
    static host_http_list_bytes_t no_headers;
    if (!task_run(task, settings.worker.is_some ? loop_serve : classic_serve)) host_http_respond(503, &no_headers);
    return_from_handle();
}

EXPORT("[async-lift-stackful]retire") void export_retire(void) {
    if (settings.worker.is_some) task_run(0, loop_retire);
    return_from_retire();
}
