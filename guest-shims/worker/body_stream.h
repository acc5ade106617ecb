// Protects PHP's copy of a request's body: a stream that `php://input` and the SAPI point to without holding a
// reference.
#pragma once

// Hides these streams from `get_resources()`, which is the only way for a script to reach one and close it.
void body_stream_hide(void);

// Closes the current request's body, and the `php://input` streams that read it. PHP does so only when the script ends,
// which in a worker is too late.
void body_stream_close(void);
