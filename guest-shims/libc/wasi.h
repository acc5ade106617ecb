// The state in wasi.c that each copy of an image must adjust.
#pragma once
#include <stdint.h>

// How far the guest's monotonic clock is ahead of the host's, in nanoseconds.
extern int64_t wasi_monotonic_offset;

// Whether a library has called `getentropy`, and so may keep a generator.
extern bool wasi_has_given_seed;
