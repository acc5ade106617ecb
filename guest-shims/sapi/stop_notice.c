#include "sapi/stop_notice.h"
#include "host.h"
#include <php.h>

static void (*next_interrupt_function)(zend_execute_data *);

static void on_interrupt(zend_execute_data *frame) {
    if (host_signals_is_told_to_stop()) PG(connection_status) |= PHP_CONNECTION_ABORTED;
    next_interrupt_function(frame);
}

void stop_notice_install(void) {
    next_interrupt_function = zend_interrupt_function;
    zend_interrupt_function = on_interrupt;
}
