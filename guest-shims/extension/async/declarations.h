// Lets a closure in an async worker use the top-level functions and classes of its file, although that file has not
// run.
#pragma once
#include <php.h>

void declarations_install(void);

// Set when a file is rejected because it declares a name that is already taken.
extern bool declarations_have_clashed;
