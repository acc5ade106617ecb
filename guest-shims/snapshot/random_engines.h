// The generators of random numbers that a snapshot's boot has set up. Each copy seeds anew PHP's own, and the
// engine objects that the script has given no seed.
#pragma once

// Call it before the worker script runs.
void random_engines_watch(void);

// Call it as the image is made.
void random_engines_freeze(void);

// Call it in each copy, before any script runs.
void random_engines_reseed(void);
