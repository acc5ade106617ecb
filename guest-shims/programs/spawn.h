// Starting, waiting for and killing child processes. The only programs that can run are PHP and sendmail.
#pragma once
#include "host.h"
#include <spawn.h>

// The value of `PHP_BINARY`. No file is there, but `posix_spawn` recognises the name.
#define PHP_BINARY_PATH "/usr/local/bin/php"

// Starts the program that `sh -c` would start for `line`. Returns 0 or a value for errno.
int command_spawn(pid_t *child, const posix_spawn_file_actions_t *actions, const char *line, char *const environment[]);

// Makes a list for the host that borrows `texts`. The caller frees `list->ptr`. On failure, sets errno and returns
// false.
bool list_of(char *const texts[], host_programs_list_bytes_t *list);
