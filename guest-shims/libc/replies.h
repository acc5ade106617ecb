// Tracks the traffic on each socket, so that a reply that one request leaves unread never reaches another request.
//
// The tracking knows no protocol. It sees only which request sent, waited and received, and in what order. The command
// line and a worker's boot run as task 0, and are not tracked.
#pragma once
#include "libc/reply_state.h"

// The state for a socket that the running built-in function has just opened.
struct reply_state replies_initial_state(bool is_datagram);

void replies_note_sent(int number);

// Call it when bytes have been read from a descriptor. If it returns false, drop them and report the end of file.
bool replies_accept_received(int number);

// Call it when a wait to read has timed out.
void replies_note_timeout(int number, bool is_blocking_read);

// Call it when the task's time limit has interrupted a blocking read or write.
void replies_note_interruption(int number);

// Shuts a socket down in both directions. It leaves the descriptor open.
void replies_disconnect(int number);
