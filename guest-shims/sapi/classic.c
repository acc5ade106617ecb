#include "sapi/classic.h"
#include "libc/paths.h"
#include "sapi/exchange.h"
#include "sapi/opcache.h"
#include "sapi/user_ini.h"
#include <php_main.h>

bool classic_script_has_completed;

static void stop(void) {
    if (EG(bailout)) zend_bailout();
}

// Runs a script with its own directory as the working directory. PHP would resolve that path and then the previous one,
// but the host has only just resolved them.
static bool execute_in_its_folder(zend_file_handle *script) {
    char before[PATH_MAX];
    const char *path = ZSTR_VAL(script->filename);
    const char *last_slash = strrchr(path, '/');
    if (!last_slash || last_slash - path >= PATH_MAX || !getcwd(before, sizeof before)) return false;
    enter_known_directory(path, last_slash == path ? 1 : last_slash - path);
    SG(options) |= SAPI_OPTION_NO_CHDIR;
    bool has_completed = php_execute_script(script);
    enter_known_directory(before, strlen(before));
    return has_completed;
}

void classic_serve(void) {
    struct exchange exchange;
    classic_script_has_completed = false;
    zend_call_stack_init();
    exchange_open(&exchange, stop);
    zend_first_try {
        user_ini_apply_htaccess(&exchange);
        if (php_request_startup() != SUCCESS) {
            // PHP cannot recover from a failed start-up.
            host_process_schedule_exit(HOST_PROCESS_EXIT_REASON_ERROR);
        } else if (!exchange.body_failed) {
            opcache_catch_up();
            zend_file_handle script;
            zend_stream_init_filename(&script, SG(request_info).path_translated);
            script.primary_script = true;
            classic_script_has_completed = execute_in_its_folder(&script);
            zend_destroy_file_handle(&script);
        }
    }
    zend_end_try();
    php_request_shutdown(NULL);
    exchange_close(&exchange);
}
