// `OxPHP\Server\Worker`.
#include "extension/extension.h"
#include "worker/recycling.h"

static zend_class_entry *worker_class, *invalid_context_class;
static zend_object *instance;
static double start_time;

static PHP_METHOD(Worker, __construct) {
    (void)return_value;
    ZEND_PARSE_PARAMETERS_NONE();
}

static PHP_METHOD(Worker, current) {
    ZEND_PARSE_PARAMETERS_NONE();
    if (!instance) instance = zend_objects_new(worker_class);
    RETURN_OBJ_COPY(instance);
}

void worker_class_forget_instance(void) {
    if (instance) OBJ_RELEASE(instance);
    instance = NULL;
}

static PHP_METHOD(Worker, isWorkerMode) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_BOOL(settings.worker.is_some);
}

static PHP_METHOD(Worker, serve) {
    zend_fcall_info call;
    zend_fcall_info_cache callable;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "F", &call, &callable) == FAILURE) RETURN_THROWS();
    if (enter_loop_with(&callable, false) == LOOP_REFUSED)
        zend_throw_exception(invalid_context_class, NOT_A_WORKER_SCRIPT, 0);
}

static PHP_METHOD(Worker, id) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_LONG(settings.index);
}

static PHP_METHOD(Worker, startTime) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_DOUBLE(start_time);
}

static PHP_METHOD(Worker, requestCount) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_LONG(exchanges_opened);
}

static PHP_METHOD(Worker, memoryUsage) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_LONG(zend_memory_usage(false));
}

// The instance's, since the process is shared with other tenants.
static PHP_METHOD(Worker, rss) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_LONG(host_process_resident_bytes());
}

static PHP_METHOD(Worker, maxMemoryBytes) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_LONG(settings.worker.is_some ? settings.worker.val.max_heap : 0);
}

static PHP_METHOD(Worker, scheduleExit) {
    (void)return_value;
    ZEND_PARSE_PARAMETERS_NONE();
    if (settings.worker.is_some) recycling_schedule(HOST_PROCESS_EXIT_REASON_SCHEDULED);
}

static PHP_METHOD(Worker, isExitScheduled) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_BOOL(recycling_reason() && strcmp(recycling_reason(), "scheduled") == 0);
}

static PHP_METHOD(Worker, exitReason) {
    ZEND_PARSE_PARAMETERS_NONE();
    if (recycling_reason()) RETURN_STRING(recycling_reason());
}

// clang-format off
ZEND_BEGIN_ARG_INFO_EX(takes_nothing, 0, 0, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_OBJ_INFO_EX(gives_worker, 0, 0, OxPHP\\Server\\Worker, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(takes_handler, 0, 1, IS_VOID, 0)
    ZEND_ARG_TYPE_INFO(0, handler, IS_CALLABLE, 0)
ZEND_END_ARG_INFO()

static const zend_function_entry methods[] = {
    ZEND_ME(Worker, __construct, takes_nothing, ZEND_ACC_PRIVATE)
    ZEND_ME(Worker, current, gives_worker, ZEND_ACC_PUBLIC | ZEND_ACC_STATIC)
    ZEND_ME(Worker, isWorkerMode, gives_bool, ZEND_ACC_PUBLIC | ZEND_ACC_STATIC)
    ZEND_ME(Worker, serve, takes_handler, ZEND_ACC_PUBLIC)
    ZEND_ME(Worker, id, gives_int, ZEND_ACC_PUBLIC)
    ZEND_ME(Worker, startTime, gives_float, ZEND_ACC_PUBLIC)
    ZEND_ME(Worker, requestCount, gives_int, ZEND_ACC_PUBLIC)
    ZEND_ME(Worker, memoryUsage, gives_int, ZEND_ACC_PUBLIC)
    ZEND_ME(Worker, rss, gives_int, ZEND_ACC_PUBLIC)
    ZEND_ME(Worker, maxMemoryBytes, gives_int, ZEND_ACC_PUBLIC)
    ZEND_ME(Worker, scheduleExit, gives_void, ZEND_ACC_PUBLIC)
    ZEND_ME(Worker, isExitScheduled, gives_bool, ZEND_ACC_PUBLIC)
    ZEND_ME(Worker, exitReason, gives_string_or_null, ZEND_ACC_PUBLIC)
    ZEND_FE_END
};
// clang-format on

void worker_class_register(void) {
    static zend_object_handlers handlers;
    handlers = std_object_handlers;
    handlers.clone_obj = NULL;

    zend_class_entry class;
    INIT_NS_CLASS_ENTRY(class, "OxPHP\\Server", "Worker", methods);
    worker_class = zend_register_internal_class_with_flags(
        &class, NULL, ZEND_ACC_FINAL | ZEND_ACC_NO_DYNAMIC_PROPERTIES | ZEND_ACC_NOT_SERIALIZABLE);
    worker_class->default_object_handlers = &handlers;
    INIT_NS_CLASS_ENTRY(class, "OxPHP\\Server\\Exception", "InvalidServeContextException", NULL);
    invalid_context_class = zend_register_internal_class_with_flags(&class, spl_ce_RuntimeException, ZEND_ACC_FINAL);

    wasi_clocks_wall_clock_datetime_t now;
    wasi_clocks_wall_clock_now(&now);
    start_time = now.seconds + now.nanoseconds / 1e9;
}
