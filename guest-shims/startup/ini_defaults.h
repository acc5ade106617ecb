// The directives in which Debian's php.ini differs from PHP's built-in defaults, and which Kraal follows. They stand in
// for that file, so `php -n` goes without them.
#pragma once
#include <php.h>

void ini_defaults_add(HashTable *configuration);
