// Waiting for descriptors.
#pragma once

// Call it after a read or write has failed. If errno is EAGAIN and the operation is a blocking one, waits for `events`
// and returns true once it is worth retrying.
bool poll_before_retry(int number, short events, bool dont_wait);
