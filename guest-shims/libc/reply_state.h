// What is remembered about the traffic on one socket. replies.h keeps it up to date.
#pragma once
#include <stdint.h>

// Who speaks on a socket.
enum socket_owner {
    OWNER_SCRIPT,   // PHP code, which can be stopped between any two calls.
    OWNER_DATABASE, // A client library that sends a command and reads its whole reply in one call.
    OWNER_CURL,     // It closes a connection whose transfer has failed, and so is not followed.
};

struct reply_state {
    // The request in flight that used the socket last, or 0.
    uint32_t request;
    uint8_t owner;
    // About that request: it has sent something, and it has received nothing since.
    bool has_sent : 1, sent_last : 1;
    // Its last wait for a reply was in vain, and that wait was a blocking read's.
    bool awaits_reply : 1, read_timed_out : 1;
    // It has sent more after it gave up, so a later reply may have been the late one.
    bool is_out_of_sync : 1;
    // A request has completed or exited without asking for a reply, and none has received since, as with a log.
    bool is_one_way : 1;
    // Some request has received something on it.
    bool has_received : 1;
    // Whatever arrives may be meant for another request. The socket is severed if anything does.
    bool may_get_stale_reply : 1;
    // It reads as closed, and writes fail.
    bool is_disconnected : 1;
};
