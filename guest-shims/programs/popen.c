// `popen`, which PHP uses for `exec()` and related functions, and for `mail()`. A pipe to sendmail goes to the host.
#include "base/errors.h"
#include "programs/shell.h"
#include "programs/spawn.h"
#include "task/task.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

extern char **environ;

static struct opened {
    FILE *stream;
    // 0 for sendmail, whose stream is a temporary file that is sent when it is closed.
    pid_t child;
    struct command command;
    struct opened *next;
} *all;

static int open_message(void) {
    char name[] = P_tmpdir "/mailXXXXXX";
    int file = mkstemp(name);
    if (file >= 0) unlink(name);
    return file;
}

static int start_child(pid_t *child, const char *line, bool reads) {
    int ends[2];
    if (pipe(ends) != 0) return -1;
    int ours = ends[!reads], childs = ends[reads];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, childs, reads ? STDOUT_FILENO : STDIN_FILENO);
    int failure = command_spawn(child, &actions, line, environ);
    close(childs);
    if (!failure) return ours;
    close(ours);
    return fail(failure);
}

FILE *popen(const char *line, const char *mode) {
    errno = EINVAL;
    struct opened *opened = *mode == 'r' || *mode == 'w' ? calloc(1, sizeof *opened) : NULL;
    if (!opened) return NULL;
    bool is_mail =
        command_parse(&opened->command, line, NULL) && command_runs(&opened->command, "sendmail") && *mode == 'w';
    int descriptor = is_mail ? open_message() : start_child(&opened->child, line, *mode == 'r');
    if (descriptor < 0 || !(opened->stream = fdopen(descriptor, mode))) {
        command_free(&opened->command);
        free(opened);
        return NULL;
    }
    opened->next = all;
    all = opened;
    errno = 0;
    return opened->stream;
}

static int send_message(FILE *message, char **words) {
    if (fflush(message) != 0 || lseek(fileno(message), 0, SEEK_SET) != 0) return EX_IOERR;
    host_programs_list_bytes_t list = {0};
    if (!list_of(words + 1, &list)) return EX_USAGE;
    host_mail_list_bytes_t arguments = {list.ptr, list.len};
    uint8_t status;
    bool has_run = WAIT(WAIT_NET, host_mail_send(&arguments, fileno(message), share, &status, &error));
    free(list.ptr);
    return has_run ? status : EX_UNAVAILABLE;
}

int pclose(FILE *stream) {
    struct opened **place = &all;
    while (*place && (*place)->stream != stream) place = &(*place)->next;
    if (!*place) return fail(ECHILD);
    struct opened *opened = *place;
    *place = opened->next;
    int status = opened->child ? -1 : send_message(stream, opened->command.words) << 8;
    fclose(stream);
    while (opened->child && waitpid(opened->child, &status, 0) < 0 && errno == EINTR) continue;
    command_free(&opened->command);
    free(opened);
    return status;
}
