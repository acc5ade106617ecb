// Ends a script whose time is up. The host sets PHP's interrupt flag, or cuts a wait short, and PHP comes here.
#include "sapi/sapi.h"
#include "task/task.h"

bool time_limit_has_passed(void) {
    current_task->interrupted = false;
    uint32_t seconds;
    if (!host_tasks_interruption(&seconds)) return false;
    EG(timeout_seconds) = seconds;
    PG(connection_status) |= PHP_CONNECTION_TIMEOUT;
    return true;
}

static void on_interrupt(zend_execute_data *) {
    if (time_limit_has_passed()) zend_timeout();
}

void time_limit_install(void) {
    zend_interrupt_function = on_interrupt;
}
