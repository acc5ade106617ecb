#include "worker/switching.h"
#include "worker/snapshot.h"

static typeof(zend_compile_file) compile_file_inner;
static typeof(zend_compile_string) compile_string_inner;
static typeof(gc_collect_cycles) collect_inner;

// Counts a call of the compiler or the cycle collector. Neither is re-entrant, but both can run PHP code that waits.
#define IN_ENGINE(call)                            \
    ({                                             \
        struct request *request = current_request; \
        if (request) request->engine_calls++;      \
        typeof(call) result = (call);              \
        if (request) request->engine_calls--;      \
        result;                                    \
    })

static zend_op_array *compile_file_alone(zend_file_handle *file, int type) {
    return IN_ENGINE(compile_file_inner(file, type));
}

static zend_op_array *compile_string_alone(zend_string *code, const char *name, zend_compile_position position) {
    return IN_ENGINE(compile_string_inner(code, name, position));
}

static int collect_alone(void) {
    return snapshot_skips_collection() ? 0 : IN_ENGINE(collect_inner());
}

void switching_install(void) {
    compile_file_inner = zend_compile_file;
    zend_compile_file = compile_file_alone;
    compile_string_inner = zend_compile_string;
    zend_compile_string = compile_string_alone;
    collect_inner = gc_collect_cycles;
    gc_collect_cycles = collect_alone;
}

static bool is_in(const char *extension) {
    const zend_function *function = EG(current_execute_data) ? EG(current_execute_data)->func : NULL;
    const zend_module_entry *module =
        function && function->type == ZEND_INTERNAL_FUNCTION ? function->internal_function.module : NULL;
    return module && strcmp(module->name, extension) == 0;
}

bool switching_is_allowed(enum wait_kind kind) {
    // Where PHP forbids a switch of Fibers, a switch of requests is unsafe too.
    if (current_request->handler->is_exclusive || current_request->engine_calls > 0 || CG(current_linking_class) ||
        zend_fiber_switch_blocked()) {
        return false;
    }
    if (kind == WAIT_CLAIM) return true;
    // These extensions have state that no claim covers, such as pgsql's default connection or a libxml parser.
    static const char *const unguarded[] = {"dom", "ftp", "pgsql", "SimpleXML", "soap", "sqlite3", "xmlreader", "xsl"};
    for (size_t i = 0; i < sizeof unguarded / sizeof *unguarded; i++) {
        if (is_in(unguarded[i])) return false;
    }
    // Another request of this worker may hold the lock, and must run to release it.
    if (kind == WAIT_LOCK && request_count_in_flight() > 1) return true;
    // During an autoload, another request would find the class missing and load it a second time.
    if (EG(in_autoload) && zend_hash_num_elements(EG(in_autoload)) > 0) return false;
    host_process_hooks_t hooks = settings.worker.val.hooks;
    switch (kind) {
    case WAIT_ALONE:
        return false;
    case WAIT_SLEEP:
        return hooks & HOST_PROCESS_HOOKS_SLEEP;
    case WAIT_STREAMS:
    case WAIT_LOCK:
        return hooks & (is_in("curl") ? HOST_PROCESS_HOOKS_NET : HOST_PROCESS_HOOKS_STREAMS);
    case WAIT_NET:
        return hooks & HOST_PROCESS_HOOKS_NET;
    case WAIT_CLAIM:
    case WAIT_SHARED:
        return true;
    }
}
