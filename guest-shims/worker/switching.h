// Decides at which of a request's waits the worker may switch to another request.
#pragma once
#include "worker/request.h"

void switching_install(void);
bool switching_is_allowed(enum wait_kind kind);
