// `kraal run` is PHP's own command line, started with our modules.
#pragma once

// Runs the command line, and exits.
void cli_run(void);
