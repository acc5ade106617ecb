// What PHP code can call.
#pragma once
#include "base/modules.h"
#include "extension/classes.h"
#include "worker/loop.h"
#include <ext/spl/spl_exceptions.h>

// Empty outside a request.
zend_string *current_request_id(void);

// Completes the response, with what the output buffers hold. False if there is none to complete.
bool finish_response(void);

enum loop_result enter_loop_with(zend_fcall_info_cache *callable, bool is_exclusive);
#define NOT_A_WORKER_SCRIPT "Only a worker script can enter the request loop, and not from a request"

// The script of an async worker.
void async_worker_run(void);

void worker_class_note_start(void);
void worker_class_forget_instance(void);
