// PHP's copy of a request's body. It is a stream that `php://input` and the SAPI point to without a reference.
#pragma once

// Keeps such streams out of `get_resources()`, the one way for a script to get at one and close it.
void body_stream_hide(void);

// PHP leaves that to the end of the script, which in a worker is too late.
void body_stream_close(void);
