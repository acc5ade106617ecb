// Maps the guest's descriptors to WASI's. The guest has its own numbers because WASI cannot duplicate a descriptor.
#pragma once
#include "host.h"
#include <wasi/api.h>

// Returns -1, which WASI rejects, if the descriptor is not open.
__wasi_fd_t to_wasi(uint32_t descriptor);

// Gives a WASI descriptor the lowest free number. If there is none, closes it and fails.
bool allocate_descriptor(__wasi_fd_t opened, uint32_t *descriptor, host_types_error_t *error);

// Returns whether a WASI call has succeeded, and sets `*error` if it has not.
bool succeeds(__wasi_errno_t result, host_types_error_t *error);
