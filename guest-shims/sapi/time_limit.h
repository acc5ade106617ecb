// Ends a script whose time is up. The host sets PHP's interrupt flag or interrupts a wait, and PHP then calls this
// code.
#pragma once

void time_limit_install(void);

// Call it from `zend_interrupt_function`. If the task's time is up, raises an error of this type and returns true.
bool time_limit_report(int type);
