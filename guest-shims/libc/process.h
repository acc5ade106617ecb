// The calls of libc about the process itself. Many have no meaning in the sandbox, and fail.
#pragma once

// Fetches `settings` from the host, and applies their environment and working directory.
void process_load_settings(void);
