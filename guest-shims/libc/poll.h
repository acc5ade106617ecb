// Waiting for descriptors.
#pragma once

// Call after a failure. If it was EAGAIN and the call is a blocking one, waits for `events` and gives true.
bool poll_before_retry(int number, short events, bool dont_wait);
