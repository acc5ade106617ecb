// In snapshot mode the worker script cannot rest on a thread, since an image holds only memory. So it leaves C's stack
// behind in the middle of a call, and keeps PHP's frames, from which that call can be made again.
#pragma once

// True if the script has left, and false if it has ended.
bool snapshot_run(void (*script)(void));

// Leaves from the built-in function that is running. It returns only if that cannot be, having thrown an Error.
void snapshot_leave(bool will_reenter, void (*on_leaving)(void));

// A script for `snapshot_run`: calls that function again, and goes on to the end of the request.
void snapshot_reenter(void);

// Whether the function that is running has been called that way. It says so once.
bool snapshot_has_reentered(void);

// Call it as the image is made.
void snapshot_freeze(void);

// Scripts collect cycles after each request, but a copy is about to be thrown away. True once then, unless the request
// has left an object whose destructor would be missed.
bool snapshot_skips_collection(void);
