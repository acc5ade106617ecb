// What PHP code can call.
#pragma once
#include "extension/classes.h"
#include "worker/loop.h"
#include <ext/spl/spl_exceptions.h>

// OxPHP's interface, which is there on the command line too.
extern zend_module_entry oxphp_sapi_module_entry;

extern zend_module_entry apcu_module_entry;

// The functions of other servers. Applications take their presence to mean that there is a client.
extern const zend_function_entry server_functions[];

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
