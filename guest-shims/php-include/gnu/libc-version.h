#pragma once

// The release of glibc that `iconv` comes from.
const char *gnu_get_libc_version(void);
