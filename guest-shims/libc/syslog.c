// `syslog` writes to the tenant's log.
#include "base/errors.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <syslog.h>

// Each line names the tenant already, so there is nothing to open or set.
void openlog(const char *, int, int) {}
void closelog(void) {}

void syslog(int priority, const char *format, ...) {
    char *message;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&message, format, arguments);
    va_end(arguments);
    if (length < 0) return;
    host_process_level_t level = LOG_PRI(priority) <= LOG_ERR      ? HOST_PROCESS_LEVEL_ERROR
                                 : LOG_PRI(priority) <= LOG_NOTICE ? HOST_PROCESS_LEVEL_WARNING
                                                                   : HOST_PROCESS_LEVEL_INFO;
    host_process_log(level, BYTES(message, length));
    free(message);
}
