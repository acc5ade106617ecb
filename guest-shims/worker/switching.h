// Which of a request's waits let another request run.
#pragma once
#include "worker/request.h"

void switching_install(void);
bool switching_is_allowed(enum wait_kind kind);
