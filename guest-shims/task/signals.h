// Runs the handler of the signals that the host holds for this program. Only the command line gets any.
#pragma once
#include "host.h"

// What a caught signal does to the wait that it has interrupted. Of several, the last in this list wins.
enum signal_effect {
    // As with SA_RESTART: reads and writes go on, while sleeping and polling fail with EINTR.
    SIGNAL_RESTARTS,
    SIGNAL_INTERRUPTS,
    // The wait fails as it would at a time limit, so that no library retries it.
    SIGNAL_ABANDONS,
};

// Whoever asks the host to catch a signal must set this first. It may not run PHP code.
extern enum signal_effect (*signal_handler)(const host_signals_notice_t *notice);

// Calls `signal_handler` for each signal that is pending and not blocked.
enum signal_effect signals_deliver(void);

// Whether the wait that has just failed was interrupted by signals that all restart it.
bool signals_restart(void);
