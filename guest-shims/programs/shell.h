// As much of the shell's language as it takes to run one program.
#pragma once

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

// Whether the command's program has this file name, in any folder.
bool command_runs(const struct command *command, const char *name);
