#include "libc/process.h"
#include "base/errors.h"
#include "base/settings.h"
#include <sandbox_libc.h>
#include <signal.h>
#include <stdlib.h>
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

// The host lists only programs. An instance that serves requests has no parent, and leads a group of its own.
static bool find_relatives(pid_t process, host_signals_relatives_t *relatives) {
    if (host_signals_relatives_of(process ? process : getpid(), relatives)) return true;
    *relatives = (host_signals_relatives_t){.group = getpid()};
    return process == 0 || process == getpid();
}

// Without a parent it is 0, as for the first process of a container.
pid_t getppid(void) {
    host_signals_relatives_t relatives;
    find_relatives(0, &relatives);
    return relatives.parent;
}

pid_t getpgid(pid_t process) {
    host_signals_relatives_t relatives;
    return find_relatives(process, &relatives) ? (pid_t)relatives.group : fail(ESRCH);
}

pid_t getpgrp(void) {
    return getpgid(0);
}

// Each group is a session of its own.
pid_t getsid(pid_t process) {
    return getpgid(process);
}

pid_t setsid(void) {
    if (getpgrp() == getpid()) return fail(EPERM);
    host_signals_lead_group();
    return getpid();
}

// A process can only move itself, and only to a new group.
int setpgid(pid_t process, pid_t group) {
    if (process != 0 && process != getpid()) return fail(getpgid(process) < 0 ? ESRCH : EACCES);
    if (group != 0 && group != getpid()) return group == getpgrp() ? 0 : fail(EPERM);
    host_signals_lead_group();
    return 0;
}

pid_t fork(void) {
    return fail(ENOSYS);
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

// As on Linux, this is only the name by which a terminal would be opened.
char *ctermid(char *name) {
    return name ? strcpy(name, "/dev/tty") : "/dev/tty";
}

// The load is the tenant's own. The machine's would tell of its neighbours.
int getloadavg(double averages[], int count) {
    host_tuple3_f64_f64_f64_t load;
    host_process_load_averages(&load);
    const double all[] = {load.f0, load.f1, load.f2};
    if (count > 3) count = 3;
    for (int i = 0; i < count; i++) averages[i] = all[i];
    return count;
}

clock_t times(struct tms *used) {
    enum { TICK = 10000000 };
    *used = (struct tms){.tms_utime = host_process_cpu_time() / TICK};
    return wasi_clocks_monotonic_clock_now() / TICK;
}

clock_t clock(void) {
    return host_process_cpu_time();
}

// PHP calls these for its time limit, which needs no signal here. pcntl has its own: see programs/signal_api.h.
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
