// What is remembered about the traffic on one socket. replies.h keeps it up to date.
#pragma once
#include <stdint.h>

// What kind of code has opened a socket and drives its protocol.
enum socket_owner {
    OWNER_SCRIPT,   // PHP code, which can be stopped between any two calls.
    OWNER_DATABASE, // A client library that sends a command and reads its whole reply in one call.
    OWNER_CURL,     // curl closes a connection whose transfer has failed, so it is not tracked.
};

struct reply_state {
    // The request in flight that used the socket last, or 0.
    uint32_t request;
    uint8_t owner;
    // Whether that request has sent anything, and whether it has received nothing since it last sent.
    bool has_sent : 1, sent_last : 1;
    // Whether its last wait for a reply timed out, and whether that wait was in a blocking read.
    bool awaits_reply : 1, read_timed_out : 1;
    // The request sent more after a read timed out, so it may have taken the late reply for a later one.
    bool is_out_of_sync : 1;
    // The socket seems to be write-only, like a log's: a request ended without reading a reply, and none has read
    // since.
    bool is_one_way : 1;
    // Whether any request has ever received data on the socket.
    bool has_received : 1;
    // Data that arrives may be a reply to an earlier request. If any does, the socket is disconnected.
    bool may_get_stale_reply : 1;
    // The shims have shut the socket down: reads report the end of file, and writes fail.
    bool is_disconnected : 1;
};
