// The `oxphp_*` functions that enter the request loop, describe the worker, and sleep.
#pragma once
#include "worker/loop.h"

// Runs the request loop with `callable` as its handler. The arguments and the result are as for `loop_enter`.
enum loop_result enter_loop_with(zend_fcall_info_cache *callable, bool is_exclusive);

// The message for LOOP_REFUSED.
#define NOT_A_WORKER_SCRIPT "Only a worker script can enter the request loop, and not from a request"
