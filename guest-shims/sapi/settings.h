// What the host has said about this instance.
#pragma once
#include "host.h"

// All zero while the base image is being made.
extern host_process_configuration_t settings;

// Fetches the settings, and takes on their environment and working directory.
void settings_load(void);

// A copy with a terminator, which is never freed.
char *settings_text(host_types_bytes_t bytes);
