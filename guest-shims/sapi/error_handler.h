// Keeps the application's error handler out of the server's own work.
#pragma once
#include <php.h>

// Runs a statement whose warnings go to PHP's log, bypassing any handler that `set_error_handler()` has set.
#define WITHOUT_ERROR_HANDLER(statement)                             \
    do {                                                             \
        int handled_errors = EG(user_error_handler_error_reporting); \
        EG(user_error_handler_error_reporting) = 0;                  \
        statement;                                                   \
        EG(user_error_handler_error_reporting) = handled_errors;     \
    } while (0)
