#include "extension/worker_class.h"
#include "extension/classes.h"
#include "extension/worker_functions.h"
#include "worker/recycling.h"

static zval instance;
static double start_time;

PRIVATE_CONSTRUCTOR(Server_Worker)

METHOD(Server_Worker, current) {
    PARSE_NO_ARGS();
    if (Z_ISUNDEF(instance)) object_init_ex(&instance, classes.Worker);
    RETURN_COPY(&instance);
}

void worker_class_forget_instance(void) {
    zval_ptr_dtor(&instance);
    ZVAL_UNDEF(&instance);
}

METHOD(Server_Worker, isWorkerMode) {
    PARSE_NO_ARGS();
    RETURN_BOOL(settings_has_worker_script());
}

METHOD(Server_Worker, serve) {
    zend_fcall_info call;
    zend_fcall_info_cache callable;
    PARSE_ARGS("F", &call, &callable);
    if (enter_loop_with(&callable, false) == LOOP_REFUSED) THROW(InvalidServeContextException, NOT_A_WORKER_SCRIPT);
}

METHOD(Server_Worker, id) {
    PARSE_NO_ARGS();
    RETURN_LONG(settings.index);
}

METHOD(Server_Worker, startTime) {
    PARSE_NO_ARGS();
    RETURN_DOUBLE(start_time);
}

METHOD(Server_Worker, requestCount) {
    PARSE_NO_ARGS();
    RETURN_LONG(exchanges_opened);
}

METHOD(Server_Worker, memoryUsage) {
    PARSE_NO_ARGS();
    RETURN_LONG(zend_memory_usage(false));
}

// Reports the instance's resident memory, since the process is shared with other tenants.
METHOD(Server_Worker, rss) {
    PARSE_NO_ARGS();
    RETURN_LONG(host_process_resident_bytes());
}

METHOD(Server_Worker, maxMemoryBytes) {
    PARSE_NO_ARGS();
    RETURN_LONG(settings.worker.is_some ? settings.worker.val.max_heap : 0);
}

METHOD(Server_Worker, scheduleExit) {
    PARSE_NO_ARGS();
    if (settings.worker.is_some) recycling_schedule(HOST_PROCESS_EXIT_REASON_SCHEDULED);
}

METHOD(Server_Worker, isExitScheduled) {
    PARSE_NO_ARGS();
    RETURN_BOOL(recycling_reason() && strcmp(recycling_reason(), "scheduled") == 0);
}

METHOD(Server_Worker, exitReason) {
    PARSE_NO_ARGS();
    if (recycling_reason()) RETURN_STRING(recycling_reason());
}

void worker_class_note_start(void) {
    wasi_clocks_wall_clock_datetime_t now;
    wasi_clocks_wall_clock_now(&now);
    start_time = now.seconds + now.nanoseconds / 1e9;
}
