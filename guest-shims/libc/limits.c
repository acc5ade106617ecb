// The limits of the sandbox, as libc reports them. Most apply to the tenant as a whole.
#include "base/errors.h"
#include "task/task.h"
#include <limits.h>
#include <sandbox_libc.h>
#include <sys/select.h>
#include <sys/stat.h>

static rlim_t tenants(host_process_limited_t what, rlim_t most) {
    uint64_t limit;
    return host_process_limit(what, &limit) && limit < most ? limit : most;
}

static rlim_t limit_of(int resource) {
    switch (resource) {
    case RLIMIT_CPU:
        return tenants(HOST_PROCESS_LIMITED_CPU, RLIM_INFINITY);
    case RLIMIT_FSIZE:
        return tenants(HOST_PROCESS_LIMITED_DISK, RLIM_INFINITY);
    case RLIMIT_RSS:
        return tenants(HOST_PROCESS_LIMITED_MEMORY, RLIM_INFINITY);
    case RLIMIT_NPROC:
        return tenants(HOST_PROCESS_LIMITED_PROCESSES, RLIM_INFINITY);
    case RLIMIT_NOFILE:
        return tenants(HOST_PROCESS_LIMITED_DESCRIPTORS, FD_SETSIZE);
    case RLIMIT_STACK:
        return stack_size(current_task->stack);
    case RLIMIT_AS:
    case RLIMIT_DATA:
        return UINT64_C(1) << 32;
    case RLIMIT_LOCKS:
    case RLIMIT_SIGPENDING:
    case RLIMIT_RTTIME:
        return RLIM_INFINITY;
    // There are no core files, locked pages, message queues or priorities.
    default:
        return 0;
    }
}

int getrlimit(int resource, struct rlimit *limit) {
    if (resource < 0 || resource > RLIMIT_RTTIME) return fail(EINVAL);
    limit->rlim_cur = limit->rlim_max = limit_of(resource);
    return 0;
}

// Only the operator sets limits.
int setrlimit(int resource, const struct rlimit *wanted) {
    struct rlimit limit;
    if (wanted->rlim_cur > wanted->rlim_max || getrlimit(resource, &limit) != 0) return fail(EINVAL);
    return wanted->rlim_cur == limit.rlim_cur && wanted->rlim_max == limit.rlim_max ? 0 : fail(EPERM);
}

long __real_sysconf(int name);

long __wrap_sysconf(int name) {
    switch (name) {
    case _SC_ARG_MAX:
        return SANDBOX_ARG_MAX;
    case _SC_CHILD_MAX:
        return limit_of(RLIMIT_NPROC) <= LONG_MAX ? (long)limit_of(RLIMIT_NPROC) : -1;
    case _SC_OPEN_MAX:
        return limit_of(RLIMIT_NOFILE);
    // An instance runs on one core at a time.
    case _SC_NPROCESSORS_CONF:
    case _SC_NPROCESSORS_ONLN:
        return 1;
    default:
        return __real_sysconf(name);
    }
}

// libc's own answer is the same for all files, and does not check that the file exists.
long __real_fpathconf(int number, int name);

long __wrap_fpathconf(int number, int name) {
    return fstat(number, &(struct stat){0}) == 0 ? __real_fpathconf(number, name) : -1;
}

long __wrap_pathconf(const char *path, int name) {
    return access(path, F_OK) == 0 ? __real_fpathconf(-1, name) : -1;
}
