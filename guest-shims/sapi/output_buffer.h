// The buffer that `output_buffering` starts. It lets a script set a header after a little output, but must not hold
// back a stream: under PHP-FPM, `flush()` and `ob_implicit_flush()` do nothing until the script has ended this buffer.
#pragma once

// Makes `ob_implicit_flush()` bypass the buffer.
void output_buffer_install(void);

// Sends what the buffer holds, and leaves alone the script's own buffers above it.
void output_buffer_drain(void);

// Makes the buffer pass on each write from now on.
void output_buffer_bypass(void);
