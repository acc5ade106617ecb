// `arc4random`, straight from the host. wasi-libc's keeps a generator, which would be the same in every copy of an
// image.
#include "base/errors.h"
#include <stdlib.h>

uint32_t arc4random(void) {
    return wasi_random_random_get_random_u64();
}

void arc4random_buf(void *buffer, size_t length) {
    for (size_t filled = 0; filled < length; filled += sizeof(uint64_t)) {
        uint64_t random = wasi_random_random_get_random_u64();
        memcpy((char *)buffer + filled, &random, length - filled < sizeof random ? length - filled : sizeof random);
    }
}
