// Which of a request's waits let another request run.
#pragma once
#include "worker/request.h"

void sharing_install(void);
bool sharing_allows(enum wait_kind kind);
