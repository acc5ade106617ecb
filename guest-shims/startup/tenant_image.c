#include "startup/tenant_image.h"
#include "base/settings.h"
#include "libc/wasi.h"
#include "snapshot/random_engines.h"
#include "sqlite/vfs.h"
#include "worker/snapshot.h"
#include <openssl/rand.h>
#include <stdlib.h>
#include <time.h>

static bool is_frozen, has_openssl_generator;
static int64_t frozen_at[2];

static int64_t nanoseconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

void tenant_image_freeze(void) {
    // The seed may have gone to another library. `RAND_status` then sets up OpenSSL's generator once here, not in each
    // copy.
    has_openssl_generator = wasi_has_given_seed && RAND_status();
    frozen_at[0] = nanoseconds_on(CLOCK_REALTIME);
    frozen_at[1] = nanoseconds_on(CLOCK_MONOTONIC);
    is_frozen = true;
    snapshot_freeze();
}

void tenant_image_resume(void) {
    if (!is_frozen) return;
    is_frozen = false;
    host_process_configuration_t own;
    host_process_settings(&own);
    settings.process_id = own.process_id;
    settings.index = own.index;
    host_process_configuration_free(&own);

    // The host's monotonic clock restarts with each instance, so offset it to continue from the image's time.
    int64_t age = nanoseconds_on(CLOCK_REALTIME) - frozen_at[0];
    wasi_monotonic_offset += frozen_at[1] + (age > 0 ? age : 0) - nanoseconds_on(CLOCK_MONOTONIC);

    random_engines_reseed();
    sqlite_forget_seed();
    if (has_openssl_generator && !RAND_poll()) abort();
}
