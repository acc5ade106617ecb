#pragma once

// Marks a function whose work is small whatever the memory holds, so that the build adds no check for preemption to it.
// It must have no call and no bulk copy, which the build verifies. Each of its loops must stop after a fixed number of
// turns, by a test of local variables whose addresses are never taken: a hostile guest can write anything into memory,
// but not there.
#define BOUNDED(name) __attribute__((export_name("bounded-" #name), noinline, no_builtin))

// Put it before a short loop, which would only get slower by being made wider.
#define KEEP_LOOP_SMALL _Pragma("clang loop vectorize(disable) unroll(disable)")
