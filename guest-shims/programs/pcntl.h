// PHP's own pcntl, on the host's signals. As in Debian's PHP, only the command line has it.
#pragma once
#include <php.h>

zend_module_entry *pcntl_module(void);
