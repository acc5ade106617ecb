// In an async worker, a closure can use the functions and classes at the top of its file, although that has not run.
#pragma once
#include <php.h>

void declarations_install(void);

// Whether a file has been refused, since it declares a name that another has.
extern bool declarations_have_clashed;
