// Follows each socket's requests and replies, so that a reply that one request leaves unread reaches no other.
//
// The protocol is unknown here. All that is seen is who sent, who waited and who received, and in which order. Only
// requests are followed: the command line and a worker's boot are task 0.
#pragma once
#include "libc/reply_state.h"

// For a socket that the running built-in function has just opened.
struct reply_state replies_initial_state(bool is_datagram);

void replies_note_sent(int number);

// Call it when bytes have been taken from a descriptor. False if the caller must drop them and report the end of file.
bool replies_accept_received(int number);

// A wait to read has ended with nothing to read.
void replies_note_timeout(int number, bool is_blocking_read);

// The task's time has run out in the middle of a blocking read or write.
void replies_note_interruption(int number);

void replies_disconnect(int number);
