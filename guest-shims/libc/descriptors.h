// The descriptor table: what the guest records about each of the host's descriptors.
#pragma once
#include "libc/reply_state.h"
#include "task/task.h"
#include <sys/select.h>

struct descriptor {
    // The task that is waiting on this descriptor, if any. Other tasks may run meanwhile.
    struct task *parked;
    // Incremented at each close, so that a task can tell after a wait whether the number was reused.
    unsigned generation;
    // As `fcntl` reports them. The host's descriptors never block; without O_NONBLOCK, the shims wait.
    int flags;
    // In milliseconds, for receiving and for sending; 0 for none.
    int timeouts[2];
    // SOCK_STREAM, SOCK_DGRAM or 0.
    uint8_t socket_type;
    // A TCP socket without TLS. Waiting to read from one is WAIT_STREAMS.
    bool plain_tcp;
    // Whether `flock` has locked the file, and for which task.
    bool is_locked;
    uint32_t locker;
    struct reply_state replies;
};

// One more than the highest descriptor that has ever been open.
extern int descriptor_limit;

// Returns NULL and sets errno if the number is out of range.
struct descriptor *descriptor_at(int number);

// Records a new descriptor, and returns its number.
int descriptor_add(uint32_t number, struct descriptor descriptor);

// Call it when `flock` has succeeded.
void descriptor_note_lock(int number, bool is_locked);

// Whether the current task may use the descriptor. While another task is parked on it, this returns false with EAGAIN,
// as for a socket that has timed out.
bool descriptor_is_free(int number);
