// PHP makes integers of these masks. They are negative where `unsigned long` has 64 bits.
#pragma once
#include <curl/curl.h>

#undef CURLAUTH_ANY
#define CURLAUTH_ANY (~(long)CURLAUTH_DIGEST_IE)
#undef CURLAUTH_ANYSAFE
#define CURLAUTH_ANYSAFE (~(long)(CURLAUTH_BASIC | CURLAUTH_DIGEST_IE))
