// Makes `connection_aborted()` true in a daemon that is to finish its job and exit, for one that has no signal handler.
#pragma once

// Call it once the modules have started.
void stop_notice_install(void);
