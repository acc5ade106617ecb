// The guest's descriptors, as WASI's. They are numbered apart because WASI cannot duplicate one.
#pragma once
#include "host.h"
#include <wasi/api.h>

// One that WASI refuses, if the guest's is not open.
__wasi_fd_t to_wasi(uint32_t descriptor);

// Closes it if there is no number left.
bool allocate_descriptor(__wasi_fd_t opened, uint32_t *descriptor, host_types_error_t *error);

// Takes the result of one of WASI's calls.
bool succeeds(__wasi_errno_t result, host_types_error_t *error);
