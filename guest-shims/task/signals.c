#include "task/signals.h"
#include <errno.h>

enum signal_effect (*signal_handler)(const host_signals_notice_t *notice);

static enum signal_effect last_effect;

enum signal_effect signals_deliver(void) {
    last_effect = SIGNAL_RESTARTS;
    for (host_signals_notice_t notice; signal_handler && host_signals_take(&notice);) {
        enum signal_effect effect = signal_handler(&notice);
        if (effect > last_effect) last_effect = effect;
    }
    return last_effect;
}

bool signals_restart(void) {
    return errno == EINTR && last_effect == SIGNAL_RESTARTS;
}
