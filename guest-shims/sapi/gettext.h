// PHP's gettext extension, made to forget a request's domains and to look at the catalogues anew in the next.
#pragma once
#include <php.h>

extern zend_module_entry php_gettext_module_entry;

// Call it before the module is registered.
void gettext_install(void);
