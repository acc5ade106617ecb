#pragma once
#include "interpreter/machine.h"

// Why `run_fast_paths` has returned. JUMPED means that it has made its share of jumps, or that an interrupt is pending.
struct stop {
    enum outcome outcome;
    zend_refcounted *garbage;
};

// This is no return value, since that would need one particular register, and so take it from the loop's state.
extern struct stop fast_paths_stop;

// Runs opcodes from the `opline` of `EG(current_execute_data)`, and leaves both at the opcode where it stops.
void run_fast_paths(void);
