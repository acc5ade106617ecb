// Loads into a snapshot the code that its warm-up needed, without any of the warm-up's state.
//
// The warm-up's instance is discarded. It reports only names: the classes that it autoloaded without side effects, the
// regular expressions that it compiled, and its inline caches. The instance that becomes the image loads those at the
// end of its boot.
#pragma once

// Call it before the worker script runs.
void preloading_watch(void);

// Call it as the worker script first enters its loop, while PHP can still run.
void preloading_end_boot(void);

// Call it as the instance is frozen. A warm-up's instance then reports its code to the host.
void preloading_report(void);
