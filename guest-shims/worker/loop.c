#include "worker/loop.h"
#include "sapi/output_buffer.h"
#include "task/threads.h"
#include "worker/cleanup.h"
#include "worker/connections/claims.h"
#include "worker/failure.h"
#include "worker/recycling.h"
#include "worker/serve.h"
#include "worker/snapshot.h"
#include "worker/switching.h"
#include <php_main.h>
#include <zend_smart_str.h>

static void (*built_in_script)(void);
static void (*announce_loop)(bool many_requests);
static enum { BOOTING, LOOPING, RETIRING, ENDED } phase;
static const struct handler *handler;
static struct globals script_globals;
// The script's thread, and the thread of the export that has resumed it.
static ucontext_t script_thread, *waiting_export;
static enum loop_result loop_result;

static void add_variable(smart_str *variables, const char *name, const char *value) {
    smart_str_appendl_ex(variables, name, strlen(name) + 1, true);
    smart_str_appendl_ex(variables, value, strlen(value) + 1, true);
}

static host_types_bytes_t variables_of_script(const char *path) {
    smart_str variables = {0};
    add_variable(&variables, "SCRIPT_FILENAME", path);
    add_variable(&variables, "SCRIPT_NAME", strrchr(path, '/'));
    add_variable(&variables, "PHP_SELF", strrchr(path, '/'));
    add_variable(&variables, "DOCUMENT_ROOT", settings_text(settings.worker.val.document_root));
    add_variable(&variables, "FRANKENPHP_WORKER", "1");
    return (host_types_bytes_t){(uint8_t *)ZSTR_VAL(variables.s), ZSTR_LEN(variables.s)};
}

static void run_file(const char *path) {
    zend_file_handle script;
    zend_stream_init_filename(&script, path);
    script.primary_script = true;
    php_execute_script(&script);
    zend_destroy_file_handle(&script);
}

static void run_script(void) {
    char *path = built_in_script ? NULL : settings_text(settings.worker.val.script);
    static struct exchange no_client;
    if (path) no_client.variables = variables_of_script(path);
    SG(server_context) = &no_client;
    SG(request_info).path_translated = path;
    SG(sapi_headers).http_response_code = 200;

    zend_first_try {
        if (php_request_startup() == SUCCESS) {
            // PHP otherwise creates these when it first compiles code that names them, which may be during a request.
            zend_is_auto_global(ZSTR_KNOWN(ZEND_STR_AUTOGLOBAL_ENV));
            zend_is_auto_global(ZSTR_KNOWN(ZEND_STR_AUTOGLOBAL_SERVER));
            zend_is_auto_global(ZSTR_KNOWN(ZEND_STR_AUTOGLOBAL_REQUEST));
            // The script's own output goes to the log, where it should appear at once.
            output_buffer_bypass();
            path ? run_file(path) : built_in_script();
        }
    }
    zend_end_try();
    php_request_shutdown(NULL);
}

bool loop_is_entered(void) {
    return phase != BOOTING;
}

bool loop_run_script(void (*built_in)(void), void (*announce)(bool many_requests)) {
    built_in_script = built_in;
    announce_loop = announce;
    claims_install();
    failure_install();
    switching_install();
    if (snapshot_run(run_script)) {
        phase = LOOPING;
        announce(false);
        return true;
    }
    bool entered_loop = phase != BOOTING;
    phase = ENDED;
    if (entered_loop) thread_resume_later(waiting_export->thread);
    return entered_loop;
}

// Requests start from the ini values that the script has set, and with none of its output or session.
static void prepare_for_requests(void) {
    php_output_end_all();
    php_session_flush(true);
    SG(headers_sent) = false;
    ini_keep();
    globals_adopt_script(&script_globals);
}

// Leaves the script so that an image can be made. Returns only if the script is re-entering, or cannot be left.
static enum loop_result enter_snapshot(const struct handler *offered) {
    // `kept` takes over the caller's reference to the handler, since the caller's frame is abandoned too.
    static struct handler kept;
    if (snapshot_has_reentered()) {
        zend_fcc_dtor(&kept.callable);
        return loop_result;
    }
    if (finishing_request) cleanup_collect_garbage(finishing_request);
    request_hooks.release_resources();
    kept = *offered;
    handler = &kept;
    snapshot_leave(offered->is_exclusive, prepare_for_requests);
    return LOOP_OVER;
}

// The script has asked for another request, so the previous one is over. Returns false if one of its destructors has
// thrown.
static bool finish_request(void) {
    struct request *request = finishing_request;
    cleanup_collect_garbage(request);
    if (!EG(exception)) cleanup_resources(request);
    finishing_request = NULL;
    request->corrupted_worker |= EG(exception) != NULL;
    return !EG(exception);
}

enum loop_result loop_enter(const struct handler *offered) {
    if (!announce_loop || current_request) return LOOP_REFUSED;
    if (phase == RETIRING) return LOOP_OVER;
    if (settings.worker.val.is_snapshot) return enter_snapshot(offered);
    if (finishing_request && !finish_request()) return LOOP_OVER;
    prepare_for_requests();
    handler = offered;
    if (phase == BOOTING) {
        phase = LOOPING;
        script_thread.thread = thread_index();
        announce_loop(!offered->is_exclusive);
        SUSPENDING(thread_suspend());
    } else {
        swapcontext(&script_thread, waiting_export);
    }
    globals_resume(&script_globals);
    if (loop_result == LOOP_OVER) zend_set_timeout(EG(timeout_seconds), false);
    return loop_result;
}

// Resumes the script as part of the current task, until it enters the loop again or ends.
static void run_script_on(enum loop_result result) {
    loop_result = result;
    if (settings.worker.val.is_snapshot) {
        globals_resume(&script_globals);
        if (!snapshot_run(snapshot_reenter)) phase = ENDED;
        return;
    }
    ucontext_t export_thread = {0};
    waiting_export = &export_thread;
    swapcontext(&export_thread, &script_thread);
}

void loop_serve(void) {
    struct request request;
    request_serve(&request, handler);
    if (handler->is_exclusive) {
        finishing_request = &request;
        run_script_on(request_ends_script(&request) ? LOOP_EXITED : LOOP_SERVED);
        finishing_request = NULL;
        if (phase == ENDED) recycling_schedule(HOST_PROCESS_EXIT_REASON_SCHEDULED);
    }
    cleanup_end(&request);
    recycling_after(&request);
}

void loop_retire(void) {
    if (phase != LOOPING) return;
    phase = RETIRING;
    run_script_on(LOOP_OVER);
}
