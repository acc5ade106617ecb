#include "programs/shell.h"
#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

// Moves one word from `*line` to `*text`, without its quotes, and returns it.
static char *take_word(const char **line, char **text) {
    const char *in = *line;
    char *word = *text, *out = word, quote = 0;
    if (*in == '#' || *in == '~') return NULL;
    for (; quote || !strchr(BLANKS "<>", *in); in++) {
        if (!*in) return NULL;
        if (quote ? *in == quote : *in == '\'' || *in == '"') {
            quote = quote ? 0 : *in;
        } else if (quote != '\'' && *in == '\\' && in[1] && (!quote || strchr("\"\\$`", in[1]))) {
            *out++ = *++in;
        } else if (quote != '\'' && strchr(quote ? "$`" : "$`|&;()*?[\n", *in)) {
            return NULL;
        } else {
            *out++ = *in;
        }
    }
    if (in == *line) return NULL;
    *out++ = '\0';
    *line = in;
    *text = out;
    return word;
}

static bool take_redirection(struct command *command, const char **line, char **text) {
    if (command->redirection_count == sizeof command->redirections / sizeof *command->redirections) return false;
    struct redirection *redirection = &command->redirections[command->redirection_count++];
    const char *in = *line;
    redirection->descriptor = isdigit(*in) ? *in++ - '0' : *in == '>';
    redirection->flags = *in++ == '<' ? O_RDONLY : O_WRONLY | O_CREAT | (*in == '>' ? O_APPEND : O_TRUNC);
    if (*in == '&') {
        redirection->source = in[1] - '0';
        *line = in + 2;
        return isdigit(in[1]);
    }
    in += (redirection->flags & O_APPEND) != 0;
    *line = in + strspn(in, BLANKS);
    return (redirection->path = take_word(line, text));
}

bool command_parse(struct command *command, const char *line, char *const environment[]) {
    size_t most_words = strlen(line) / 2 + 2, words = 0, variables = 0;
    while (environment && environment[variables]) variables++;
    *command = (struct command){.words = calloc(most_words, sizeof(char *)),
                                .environment = calloc(variables + most_words, sizeof(char *)),
                                .text = malloc(strlen(line) + 1)};
    if (!command->words || !command->environment || !command->text) return false;
    memcpy(command->environment, environment, variables * sizeof *environment);

    for (char *text = command->text; *(line += strspn(line, BLANKS));) {
        char mark = line[isdigit(*line) != 0];
        if (mark == '<' || mark == '>') {
            if (!take_redirection(command, &line, &text)) return false;
            continue;
        }
        bool is_assignment = words == 0 && *line != '=' && line[strspn(line, NAME_CHARACTERS)] == '=';
        char *word = take_word(&line, &text);
        if (!word) return false;
        if (is_assignment) {
            command->environment[variables++] = word;
        } else if (words > 0 || strcmp(word, "exec") != 0) {
            command->words[words++] = word;
        }
    }
    return words > 0;
}

void command_free(struct command *command) {
    free(command->words);
    free(command->environment);
    free(command->text);
}

bool command_runs(const struct command *command, const char *name) {
    const char *slash = strrchr(command->words[0], '/');
    return strcmp(slash ? slash + 1 : command->words[0], name) == 0;
}
