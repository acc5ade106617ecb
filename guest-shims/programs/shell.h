// Parses the small part of the shell's language that is needed to run one program.
#pragma once

struct command {
    // Both arrays end with NULL.
    char **words, **environment;
    struct redirection {
        int descriptor;
        // If this is NULL, `descriptor` becomes a duplicate of `source`.
        const char *path;
        int flags, source;
    } redirections[8];
    int redirection_count;
    char *text;
};

// Supports quotes, `exec`, assignments and redirections. Returns false if the line needs a real shell.
bool command_parse(struct command *command, const char *line, char *const environment[]);
void command_free(struct command *command);

// Whether the command's program has this file name, in any folder.
bool command_runs(const struct command *command, const char *name);
