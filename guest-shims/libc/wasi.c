// The calls of WASI preview 1 that wasi-libc still makes, which a component cannot import.
#include "libc/wasi.h"
#include "base/errors.h"
#include "base/settings.h"
#include <stdlib.h>
#include <wasi/api.h>

#define WASI(name) __imported_wasi_snapshot_preview1_##name

int64_t wasi_monotonic_offset;
bool wasi_has_given_seed;

int32_t WASI(clock_time_get)(int32_t clock, int64_t, __wasi_timestamp_t *time) {
    if (clock == __WASI_CLOCKID_MONOTONIC) {
        *time = wasi_clocks_monotonic_clock_now() + wasi_monotonic_offset;
    } else if (clock == __WASI_CLOCKID_REALTIME) {
        wasi_clocks_wall_clock_datetime_t now;
        wasi_clocks_wall_clock_now(&now);
        *time = now.seconds * 1000000000 + now.nanoseconds;
    } else {
        return __WASI_ERRNO_INVAL;
    }
    return 0;
}

int32_t WASI(random_get)(uint8_t *buffer, size_t length) {
    // Refuse while the base image is being made, since all tenants would share the seed.
    if (!settings.process_id) return __WASI_ERRNO_AGAIN;
    wasi_has_given_seed = true;
    arc4random_buf(buffer, length);
    return 0;
}

// The environment starts empty, and `process_load_settings` fills it.
int32_t WASI(environ_sizes_get)(size_t *count, size_t *size) {
    *count = *size = 0;
    return 0;
}

int32_t WASI(environ_get)(uint8_t **, uint8_t *) {
    return 0;
}

void WASI(proc_exit)(int32_t status) {
    host_process_exit(status);
}

// There is no other thread to yield to.
int32_t WASI(sched_yield)(void) {
    return 0;
}
