// Tells a daemon that it is to finish its job and exit, where native PHP would get SIGTERM.
#pragma once

// Call it once the modules have started.
void stop_notice_install(void);
