// The per-request variables of extension/calls/: this one, and the interpreter's flag. The worker swaps them with
// PHP's.
#pragma once
#include "interpreter/watching.h"

// NULL outside a request or a script.
extern struct calls *calls;
