#include "sapi/time_limit.h"
#include "task/task.h"
#include <php.h>

PHP_FUNCTION(kraal_set_wall_time_limit) {
    zend_long seconds;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "l", &seconds) == FAILURE) RETURN_THROWS();
    if (seconds < 0) return zend_argument_value_error(1, "must be greater than or equal to 0");
    host_tasks_set_time_limit(HOST_TASKS_CLOCK_WALL, MIN(seconds, UINT32_MAX));
}

bool time_limit_report(int type) {
    current_task->interrupted = false;
    host_tasks_cause_t cause;
    if (!host_tasks_interruption(&cause)) return false;
    if (cause.tag == HOST_TASKS_CAUSE_CANCELLED) {
        current_task->is_cancelled = true;
        return false;
    }
    if (cause.tag == HOST_TASKS_CAUSE_SHUTDOWN) {
        zend_error_at(type, zend_get_executed_filename_ex(), zend_get_executed_lineno(),
                      "Request cancelled (shutdown)");
        return true;
    }
    uint32_t seconds = cause.val.time_limit;
    PG(connection_status) |= PHP_CONNECTION_TIMEOUT;
    zend_error_at(type, zend_get_executed_filename_ex(), zend_get_executed_lineno(),
                  "Maximum execution time of %" PRIu32 " second%s exceeded", seconds, seconds == 1 ? "" : "s");
    return true;
}

static void (*next_interrupt_function)(zend_execute_data *);

static void on_interrupt(zend_execute_data *frame) {
    time_limit_report(E_ERROR);
    if (next_interrupt_function) next_interrupt_function(frame);
}

void time_limit_install(void) {
    next_interrupt_function = zend_interrupt_function;
    zend_interrupt_function = on_interrupt;
}
