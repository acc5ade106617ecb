#include "sapi/gettext.h"
#include <glibc.h>

static zend_result forget_request(void) {
    text_domains_reset();
    catalogues_search_again();
    return SUCCESS;
}

void gettext_install(void) {
    php_gettext_module_entry.post_deactivate_func = forget_request;
}
