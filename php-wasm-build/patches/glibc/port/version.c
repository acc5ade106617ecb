// The release that PHP reports as `ICONV_VERSION`.
#include "../version.h"

const char *gnu_get_libc_version(void) {
    return VERSION;
}
