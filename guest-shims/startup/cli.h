// `kraal run`: PHP's own command line, started with Kraal's modules.
#pragma once

// Runs the command line, and exits.
void cli_run(void);
