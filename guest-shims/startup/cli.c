#include "startup/cli.h"
#include "base/settings.h"
#include "sapi/stop_notice.h"
#include "startup/modules.h"
#include <php_main.h>

static zend_result start_modules(sapi_module_struct *sapi) {
    if (modules_start(sapi) != SUCCESS) return FAILURE;
    stop_notice_install();
    return SUCCESS;
}

#define main php_cli_main
#define php_module_startup(sapi, additional_module) start_modules(sapi)
#include <sapi/cli/php_cli.c>

// Stubs for PHP's built-in server (`php -S`), which is not compiled in.
const zend_function_entry server_additional_functions[] = {ZEND_FE_END};
sapi_module_struct cli_server_sapi_module = {.name = "cli-server", .startup = php_cli_startup};

int do_cli_server(int, char **) {
    fputs("PHP's built-in server is not here. Use `kraal serve DIR`.\n", stderr);
    return 1;
}

void cli_run(void) {
    char **arguments = calloc(settings.arguments.len + 2, sizeof *arguments);
    if (!arguments) abort();
    arguments[0] = "php";
    for (size_t i = 0; i < settings.arguments.len; i++) arguments[i + 1] = settings_text(settings.arguments.ptr[i]);
    exit(php_cli_main(settings.arguments.len + 1, arguments));
}
