#include "libc/process.h"
#include "base/errors.h"
#include "base/settings.h"
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/times.h>
#include <time.h>
#include <unistd.h>

void process_load_settings(void) {
    host_process_settings(&settings);
    for (size_t i = 0; i < settings.environment.len; i++) putenv(settings_text(settings.environment.ptr[i]));
    chdir(settings_text(settings.working_directory));
}

pid_t getpid(void) {
    return settings.process_id;
}

// Returns 0, as for the first process of a container.
pid_t getppid(void) {
    return 0;
}

pid_t getpgrp(void) {
    return settings.process_id;
}

pid_t fork(void) {
    return fail(ENOSYS);
}

int setpgid(pid_t, pid_t) {
    return fail(EPERM);
}

// The machine's real name is hidden from tenants.
int gethostname(char *name, size_t capacity) {
    return strlcpy(name, "localhost", capacity) < capacity ? 0 : fail(ENAMETOOLONG);
}

// A terminal has no device file in the sandbox.
char *ttyname(int) {
    errno = ENOTTY;
    return NULL;
}

// Limits apply to the tenant as a whole, so a process has none to report.
int getrlimit(int, struct rlimit *) {
    return fail(ENOSYS);
}

clock_t times(struct tms *used) {
    enum { TICK = 10000000 };
    *used = (struct tms){.tms_utime = host_process_cpu_time() / TICK};
    return wasi_clocks_monotonic_clock_now() / TICK;
}

clock_t clock(void) {
    return host_process_cpu_time();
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
