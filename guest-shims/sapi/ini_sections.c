#include "sapi/ini_sections.h"
#include "sapi/exchange.h"
#include <php_ini.h>

void ini_sections_activate(void) {
    if (settings.worker.is_some || !CURRENT_EXCHANGE) return;
    const char *host = php_ini_has_per_host_config() ? exchange_variable(CURRENT_EXCHANGE, "SERVER_NAME") : NULL;
    if (host) {
        char *lower_case = zend_str_tolower_dup(host, strlen(host));
        // Sections share a table with the directives, and the client chooses this name.
        const zval *section = cfg_get_entry(lower_case, strlen(host));
        if (section && Z_TYPE_P(section) == IS_ARRAY && host[0] != '/') {
            php_ini_activate_per_host_config(lower_case, strlen(host));
        }
        efree(lower_case);
    }
    if (php_ini_has_per_dir_config()) {
        // PHP looks up the part before each slash, and so ignores the script's own name.
        char *script = estrdup(SG(request_info).path_translated);
        php_ini_activate_per_dir_config(script, strlen(script));
        efree(script);
    }
}
