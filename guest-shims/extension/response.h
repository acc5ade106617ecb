// The `oxphp_*` functions that identify the current request, and that flush or finish its response.
#pragma once
#include <php.h>

// Returns the empty string outside a request.
zend_string *current_request_id(void);

// Completes the response, with what the output buffers hold. Returns false if there is none to complete.
bool finish_response(void);
