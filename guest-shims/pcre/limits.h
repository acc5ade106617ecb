// `pcre.jit`. There is no JIT, but applications are tested with one, and it spends less of PCRE's limits than the
// interpreter does. So while the setting is on, the limits are widened to cover the difference.
#pragma once
#include <php.h>

zend_result pcre_limits_install(void);
