#include "libc/descriptors.h"
#include <errno.h>

static struct descriptor descriptors[FD_SETSIZE];
int descriptor_limit;

struct descriptor *descriptor_at(int number) {
    if (number >= 0 && number < FD_SETSIZE) return &descriptors[number];
    errno = EBADF;
    return NULL;
}

int descriptor_add(uint32_t number, struct descriptor descriptor) {
    descriptor.generation = descriptors[number].generation;
    descriptors[number] = descriptor;
    if ((int)number >= descriptor_limit) descriptor_limit = number + 1;
    return (int)number;
}

void descriptor_note_lock(int number, bool is_locked) {
    if (!descriptors[number].is_locked) descriptors[number].locker = current_task->id;
    descriptors[number].is_locked = is_locked;
}

bool descriptor_is_free(int number) {
    struct descriptor *descriptor = descriptor_at(number);
    if (descriptor && descriptor->parked) errno = EAGAIN;
    return descriptor && !descriptor->parked;
}
