// Lets the worker script be captured in an image in the middle of a call. An image holds memory but no threads, so the
// script abandons its C stack and keeps only PHP's frames. The call is later made again from those frames.
#pragma once

// Runs `script`. Returns true if it has left through `snapshot_leave`, and false if it has ended.
bool snapshot_run(void (*script)(void));

// Jumps from the running built-in function back to `snapshot_run`. If that is impossible, throws an Error and returns.
void snapshot_leave(bool will_reenter, void (*on_leaving)(void));

// An argument for `snapshot_run`: calls the built-in function that was left again, and runs the script to its end.
void snapshot_reenter(void);

// Whether `snapshot_reenter` has made the running call. Returns true only once for each re-entry.
bool snapshot_has_reentered(void);

// Call it as the image is made.
void snapshot_freeze(void);

// Whether to skip a cycle collection. Worker scripts collect after each request, which is wasted on an instance that is
// about to be rewound. Returns true once after a re-entry, unless the request has left an object whose destructor must
// run.
bool snapshot_skips_collection(void);
