// The instance's configuration, as the host has given it.
#pragma once
#include "host.h"

// All zero while the base image is being made.
extern host_process_configuration_t settings;

// True under the server's SAPI, and false on the command line.
extern bool is_serving;

// An async worker is a worker with no script.
static inline bool settings_has_worker_script(void) {
    return settings.worker.is_some && settings.worker.val.script.len > 0;
}

static inline bool settings_is_async_worker(void) {
    return settings.worker.is_some && !settings_has_worker_script();
}

// Returns a null-terminated copy from `malloc`. Aborts if there is no memory.
char *settings_text(host_types_bytes_t bytes);
