// Identity, and the calls about other processes, of which there are none.
#include "libc/errors.h"
#include "sapi/settings.h"
#include <grp.h>
#include <php.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t getpid(void) {
    return settings.process_id;
}

// As in a container, whose first process has its parent outside.
pid_t getppid(void) {
    return 0;
}

uid_t getuid(void) {
    return settings.user;
}

uid_t geteuid(void) {
    return settings.user;
}

gid_t getgid(void) {
    return settings.group;
}

gid_t getegid(void) {
    return settings.group;
}

int getgroups(int, gid_t[]) {
    return 0;
}

// The machine's own name is none of a tenant's business.
int gethostname(char *name, size_t capacity) {
    return strlcpy(name, "localhost", capacity) < capacity ? 0 : fail(ENAMETOOLONG);
}

// There is no list of users or groups.
struct passwd *getpwnam(const char *) {
    return NULL;
}

struct passwd *getpwuid(uid_t) {
    return NULL;
}

struct group *getgrnam(const char *) {
    return NULL;
}

int setuid(uid_t) {
    return fail(EPERM);
}

int setgid(gid_t) {
    return fail(EPERM);
}

int initgroups(const char *, gid_t) {
    return fail(EPERM);
}

// PHP's own warning, which follows, gives no reason.
static int refuse_process(void) {
    php_error_docref(NULL, E_WARNING, "Other programs cannot be run: PHP is in Kraal's sandbox");
    return fail(ENOSYS);
}

pid_t fork(void) {
    return refuse_process();
}

int execl(const char *, const char *, ...) {
    return fail(ENOSYS);
}

int execle(const char *, const char *, ...) {
    return fail(ENOSYS);
}

int execvp(const char *, char *const[]) {
    return fail(ENOSYS);
}

int pipe(int[2]) {
    return refuse_process();
}

int dup2(int, int) {
    return fail(ENOSYS);
}

FILE *popen(const char *, const char *) {
    refuse_process();
    return NULL;
}

int pclose(FILE *) {
    return fail(ECHILD);
}

pid_t waitpid(pid_t, int *, int) {
    return fail(ECHILD);
}

int kill(pid_t, int) {
    return fail(ESRCH);
}

// No signal ever arrives, so there is none to put in a set or to block.
int sigemptyset(sigset_t *set) {
    *set = 0;
    return 0;
}

int sigaddset(sigset_t *, int) {
    return fail(EINVAL);
}

int sigprocmask(int, const sigset_t *, sigset_t *) {
    return fail(ENOSYS);
}
