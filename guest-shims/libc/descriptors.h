// What the guest knows about each of the host's descriptors.
#pragma once
#include "libc/reply_state.h"
#include "task/task.h"
#include <sys/select.h>

struct descriptor {
    // The task that has let others run while it waits on this descriptor.
    struct task *parked;
    // How often this number has been closed.
    unsigned generation;
    // As `fcntl` reports them. The host's descriptors never block; without O_NONBLOCK, the shims wait.
    int flags;
    // In milliseconds, for receiving and for sending; 0 for none.
    int timeouts[2];
    // SOCK_STREAM, SOCK_DGRAM or 0.
    uint8_t socket_type;
    // Connected, and neither TLS nor Unix: waiting to read from it is WAIT_STREAMS.
    bool plain_tcp;
    // Whether `flock` has locked the file, and for which task.
    bool is_locked;
    uint32_t locker;
    struct reply_state replies;
};

// No descriptor has had this number or a higher one.
extern int descriptor_limit;

// NULL, with errno set, if the number is out of range.
struct descriptor *descriptor_at(int number);

// Notes a new descriptor, and returns its number.
int descriptor_add(uint32_t number, struct descriptor descriptor);

// Call it when `flock` has succeeded.
void descriptor_note_lock(int number, bool is_locked);

// Whether the current task may use the descriptor. It may not while another is parked on it: that fails as a socket
// with a timeout does, with EAGAIN.
bool descriptor_is_free(int number);
