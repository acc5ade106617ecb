// Starting, awaiting and ending other programs. The only ones are PHP and sendmail.
#pragma once
#include "host.h"
#include <spawn.h>

// The value of `PHP_BINARY`. No file is there, but `posix_spawn` recognises the name.
#define PHP_BINARY_PATH "/usr/local/bin/php"

// Starts what `sh -c` would, and returns 0 or an error's number.
int command_spawn(pid_t *child, const posix_spawn_file_actions_t *actions, const char *line, char *const environment[]);

// Makes a list for the host, which borrows `texts`. The caller frees `list->ptr`. On failure it sets errno.
bool list_of(char *const texts[], host_programs_list_bytes_t *list);
