#include "base/errors.h"
#include "imaging/memory.h"
#include <MagickWand/MagickWand.h>
#include <extensions/magick.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// Debian's policy, except that no program is started and no file is mapped. A script can lower a limit, but not raise
// it. Pixels that do not fit in `memory` go to a temporary file.
#define POLICY                                                      \
    "<policymap>"                                                   \
    "<policy domain='resource' name='memory' value='%" PRIu64 "'/>" \
    "<policy domain='resource' name='map' value='0'/>"              \
    "<policy domain='resource' name='disk' value='2GiB'/>"          \
    "<policy domain='resource' name='area' value='256MP'/>"         \
    "<policy domain='resource' name='width' value='32KP'/>"         \
    "<policy domain='resource' name='height' value='32KP'/>"        \
    "<policy domain='path' rights='none' pattern='@*'/>"            \
    "<policy domain='delegate' rights='none' pattern='*'/>"         \
    "</policymap>"

enum { MAX_PIXEL_MEMORY = 1 << 30 };

// The rest is for PHP, the codecs and the tenant's other instances. At the default limit, this holds what WordPress
// needs to turn and resize a photo of 24 megapixels, which would take minutes from a file.
static uint64_t pixel_memory(void) {
    uint64_t share = tenant_memory() / 4 * 3;
    return share < MAX_PIXEL_MEMORY ? share : MAX_PIXEL_MEMORY;
}

void magick_start(void) {
    if (IsMagickWandInstantiated()) return;
    MagickWandGenesis();
    char policy[sizeof POLICY + 20];
    snprintf(policy, sizeof policy, POLICY, pixel_memory());
    ExceptionInfo *exception = AcquireExceptionInfo();
    if (!SetMagickSecurityPolicy(policy, exception)) abort();
    DestroyExceptionInfo(exception);
}

// The linker sends ImageMagick's calls here. An instance that traps runs no more code, so only the host can remove its
// temporary files then.
int __real_AcquireUniqueFileResource(char *path);

int __wrap_AcquireUniqueFileResource(char *path) {
    int descriptor = __real_AcquireUniqueFileResource(path);
    // If the host declines, ImageMagick still removes the file in the ordinary way.
    host_types_error_t error;
    if (descriptor >= 0) host_files_remove_at_exit(TEXT(path), &error);
    return descriptor;
}

// ImageMagick runs its delegates with this, and the policy has refused them by then.
int system(const char *) {
    return fail(ENOSYS);
}
