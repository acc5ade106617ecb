// Reseeds the random number generators that a snapshot's boot has set up, so that its copies give different numbers.
// That covers PHP's global generators, and each `Random\Engine` object that was made without a seed.
#pragma once

// Call it before the worker script runs.
void random_engines_watch(void);

// Call it as the image is made.
void random_engines_freeze(void);

// Call it in each copy, before any script runs.
void random_engines_reseed(void);
