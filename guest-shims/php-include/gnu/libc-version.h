#pragma once

// The release of glibc that `iconv` comes from.
#define gnu_get_libc_version() "2.41"
