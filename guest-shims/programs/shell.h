// As much of the shell's language as it takes to run one program.
#pragma once
#include "host.h"
#include <spawn.h>

struct command {
    // Both end with NULL.
    char **words, **environment;
    struct redirection {
        int descriptor;
        // With no path, it becomes a copy of `source`.
        const char *path;
        int flags, source;
    } redirections[8];
    int redirection_count;
    char *text;
};

// Takes quotes, `exec`, assignments and redirections. False if the line needs a real shell.
bool command_parse(struct command *command, const char *line, char *const environment[]);
void command_free(struct command *command);

// Starts what `sh -c` would, and returns 0 or an error's number.
int command_spawn(pid_t *child, const posix_spawn_file_actions_t *actions, const char *line, char *const environment[]);

// Makes a list for the host, which borrows `texts`. The caller frees `list->ptr`. On failure it sets errno.
bool list_of(char *const texts[], host_programs_list_bytes_t *list);

// Whether the command's program has this file name, in any folder.
bool command_runs(const struct command *command, const char *name);
