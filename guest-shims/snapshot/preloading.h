// Gives a snapshot the code that its warm-up has needed, and none of the warm-up's state.
//
// The warm-up's instance is thrown away. It only names the classes that it has autoloaded with no other effect, the
// regular expressions that it has compiled, and its inline caches. The instance that becomes the image loads those as
// its boot ends.
#pragma once

// Call it before the worker script runs.
void preloading_watch(void);

// Call it as the worker script first enters its loop, while PHP can still run.
void preloading_end_boot(void);

// Call it as the instance is frozen. That of a warm-up then names its code.
void preloading_report(void);
