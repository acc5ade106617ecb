// The functions that describe the cache. They have all of APCu's keys, which monitoring scripts expect.
#pragma once
#include <php.h>

PHP_FUNCTION(apcu_cache_info);
PHP_FUNCTION(apcu_key_info);
PHP_FUNCTION(apcu_sma_info);
