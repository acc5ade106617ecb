#include "programs/spawn.h"
#include "base/settings.h"
#include "libc/paths.h"
#include "programs/shell.h"
#include "task/signals.h"
#include "task/task.h"
#include <php.h>

#include <fcntl.h>
#include <sandbox_libc.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { MAX_STREAMS = sizeof(posix_spawn_file_actions_t){}.descriptors / sizeof(int) };

int posix_spawn_file_actions_init(posix_spawn_file_actions_t *actions) {
    for (int i = 0; i < MAX_STREAMS; i++) actions->descriptors[i] = i <= STDERR_FILENO ? i : -1;
    actions->directory = ".";
    return 0;
}

int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *) {
    return 0;
}

// A child inherits only the descriptors that it is given, so there is nothing to close.
int posix_spawn_file_actions_addclose(posix_spawn_file_actions_t *, int) {
    return 0;
}

int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int descriptor, int copy) {
    if (copy < 0 || copy >= MAX_STREAMS) return EBADF;
    actions->descriptors[copy] = descriptor;
    return 0;
}

int posix_spawn_file_actions_addchdir(posix_spawn_file_actions_t *actions, const char *directory) {
    actions->directory = directory;
    return 0;
}

bool list_of(char *const texts[], host_programs_list_bytes_t *list) {
    size_t bytes = 0;
    for (; texts && texts[list->len]; list->len++) bytes += strlen(texts[list->len]) + sizeof *list->ptr;
    errno = E2BIG;
    if (bytes > SANDBOX_ARG_MAX || !(list->ptr = calloc(list->len + 1, sizeof *list->ptr))) return false;
    for (size_t i = 0; i < list->len; i++) list->ptr[i] = (host_types_bytes_t){(uint8_t *)texts[i], strlen(texts[i])};
    return true;
}

#define REFUSAL \
    "Other programs cannot be run: PHP is in Kraal's sandbox, which has no shell and can start only PHP_BINARY"

// PHP's own warning, which follows, gives no reason.
static int refuse(void) {
    php_error_docref(NULL, E_WARNING, REFUSAL);
    return ENOSYS;
}

static int start(pid_t *child, const posix_spawn_file_actions_t *actions, char *const words[],
                 char *const environment[]) {
    bool is_mail = command_runs(&(struct command){.words = (char **)words}, "sendmail");
    if (!is_mail && strcmp(words[0], PHP_BINARY_PATH) != 0 && strcmp(words[0], "php") != 0) return refuse();
    char directory[PATH_MAX];
    if (!realpath(actions->directory, directory)) return errno;
    host_programs_option_descriptor_t streams[MAX_STREAMS];
    for (int i = 0; i < MAX_STREAMS; i++) {
        streams[i] = (host_programs_option_descriptor_t){actions->descriptors[i] >= 0, actions->descriptors[i]};
    }
    host_programs_list_option_descriptor_t stream_list = {streams, MAX_STREAMS};
    host_programs_list_bytes_t arguments = {0}, variables = {0};
    bool has_started = list_of(words + 1, &arguments) && list_of(environment, &variables);
    if (has_started && is_mail) {
        // The bindings give each interface its own name for the same list.
        has_started = HOST(host_mail_start((void *)&arguments, (void *)&stream_list, (uint32_t *)child, &error));
    } else if (has_started) {
        has_started =
            HOST(host_programs_start(&arguments, &variables, TEXT(directory), &stream_list, (uint32_t *)child, &error));
    }
    free(arguments.ptr);
    free(variables.ptr);
    return has_started ? 0 : errno;
}

// Applies the command's redirections from `next` on, and starts it.
static int redirect(pid_t *child, posix_spawn_file_actions_t actions, const struct command *command, int next) {
    if (next == command->redirection_count) return start(child, &actions, command->words, command->environment);
    const struct redirection *redirection = &command->redirections[next];
    if (!redirection->path) {
        actions.descriptors[redirection->descriptor] = actions.descriptors[redirection->source];
        return redirect(child, actions, command, next + 1);
    }
    char *path = NULL;
    if (asprintf(&path, "%s/%s", *redirection->path == '/' ? "" : actions.directory, redirection->path) < 0)
        return ENOMEM;
    int file = actions.descriptors[redirection->descriptor] = open(path, redirection->flags, 0666);
    free(path);
    if (file < 0) return errno;
    int result = redirect(child, actions, command, next + 1);
    close(file);
    return result;
}

// Composer and other tools probe for programs such as git through the shell. They cope with a missing program, but
// abort on a warning. So on the command line, a child is started that fails as a shell would.
static int refuse_as_shell(pid_t *child, const posix_spawn_file_actions_t *actions, struct command command,
                           bool is_lookup) {
    static char *lookup[] = {"php", "-n", "-r", "exit(1);", NULL};
    static char *other[] = {"php", "-n", "-r", "fputs(STDERR, \"" REFUSAL "\\n\"); exit(127);", NULL};
    command.words = is_lookup ? lookup : other;
    return redirect(child, *actions, &command, 0);
}

// A PHP script that stands in for a subshell. It runs the semicolon-separated commands in its argument, and expands
// `"$?"`.
static char subshell_script[] =
    "preg_match_all('/(?:\\x27[^\\x27]*\\x27|\"(?:\\x5c.|[^\"\\x5c])*\"|\\x5c.|[^;])+/s', trim($argv[1]), $commands);"
    "$status = 0;"
    "foreach ($commands[0] as $command) {"
    "    $child = proc_open(str_replace('\"$?\"', $status, $command), [], $pipes);"
    "    $status = $child ? proc_close($child) : 126;"
    "}"
    "exit($status);";

// `line` has the form `(LIST) REDIRECTIONS`, as Laravel's scheduler writes it. It is modified in place.
static int spawn_subshell(pid_t *child, const posix_spawn_file_actions_t *actions, char *line,
                          char *const environment[]) {
    char *end = strrchr(line, ')'), *outer = NULL;
    if (asprintf(&outer, "php %s", end + 1) < 0) return ENOMEM;
    *end = '\0';
    struct command command = {0};
    bool is_understood = command_parse(&command, outer, environment) && !command.words[1];
    struct command subshell = command;
    subshell.words = (char *[]){"php", "-n", "-r", subshell_script, "--", line + 1, NULL};
    int result = is_understood ? redirect(child, *actions, &subshell, 0)
                               : refuse_as_shell(child, actions, (struct command){0}, false);
    command_free(&command);
    free(outer);
    return result;
}

// The length of `line` without its final `&`, or 0 if it does not end with one.
static size_t background_length(const char *line) {
    const char *mark = strrchr(line, '&');
    bool is_last = mark && mark > line && !mark[1 + strspn(mark + 1, " \t")];
    return is_last && !strchr("&<>\\", mark[-1]) ? mark - line : 0;
}

// Only a scheduled job may leave a child running. If the host refuses to detach it, the child runs in the foreground.
static int spawn_in_background(pid_t *child, const posix_spawn_file_actions_t *actions, const char *whole,
                               char *const environment[]) {
    char *line = strndup(whole, background_length(whole));
    if (!line) return ENOMEM;
    int result = *line == '(' && strchr(line, ')') ? spawn_subshell(child, actions, line, environment)
                                                   : command_spawn(child, actions, line, environment);
    free(line);
    host_types_error_t error;
    if (result == 0) host_programs_detach(*child, &error);
    return result;
}

int command_spawn(pid_t *child, const posix_spawn_file_actions_t *actions, const char *line,
                  char *const environment[]) {
    if (!is_serving && background_length(line) > 0) return spawn_in_background(child, actions, line, environment);
    struct command command = {0};
    bool is_understood = command_parse(&command, line, environment);
    int result;
    if (is_understood && (command_runs(&command, "php") || command_runs(&command, "sendmail"))) {
        result = redirect(child, *actions, &command, 0);
    } else if (is_serving) {
        result = refuse();
    } else if (is_understood) {
        bool is_lookup = command_runs(&command, "command") || command_runs(&command, "which");
        result = refuse_as_shell(child, actions, command, is_lookup);
    } else {
        result = refuse_as_shell(child, actions, (struct command){0}, false);
    }
    command_free(&command);
    return result;
}

int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions, const void *,
                char *const arguments[], char *const environment[]) {
    if (strcmp(path, "/bin/sh") != 0) return start(child, actions, arguments, environment);
    bool has_line = arguments[1] && strcmp(arguments[1], "-c") == 0 && arguments[2];
    return has_line ? command_spawn(child, actions, arguments[2], environment) : refuse();
}

// All children count as being of the group that is asked for.
pid_t waitpid(pid_t child, int *status, int options) {
    host_tuple2_u32_u32_t ended;
    while (!WAIT(WAIT_STREAMS, host_programs_await_end(MAX(child, 0), !(options & WNOHANG), share, &ended, &error))) {
        if (!signals_restart()) return errno == EAGAIN ? 0 : fail(errno == ENOENT ? ECHILD : errno);
    }
    if (status) *status = ended.f1;
    return ended.f0;
}

int kill(pid_t process, int signal) {
    if (signal < 0 || signal > UINT8_MAX) return fail(EINVAL);
    if (process == 0) process = -getpgrp();
    // An instance that serves requests has no signal handlers, and a signal must not end the others that it serves.
    if (is_serving && (process == getpid() || process == -getpid())) return signal == 0 ? 0 : fail(EPERM);
    if (!HOST(host_signals_send(process, signal, &error))) return fail(errno == ENOENT ? ESRCH : errno);
    signals_deliver();
    return 0;
}

// A socket pair with one direction shut down. PHPUnit reads from its own standard output, which must not block.
int pipe(int ends[2]) {
    return socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 ? shutdown(ends[0], SHUT_WR) : -1;
}

int dup2(int, int) {
    return fail(ENOSYS);
}
