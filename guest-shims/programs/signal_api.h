// The parts of <signal.h> and <sys/wait.h> that pcntl uses and WASI lacks, with Linux's numbers.
//
// wasi-libc's `sigset_t` is one byte, and its `SIG_IGN` a real function. So this header replaces them with macros, and
// only a file that compiles pcntl may include it.
#pragma once
#include "host.h"
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

#undef SIG_ERR
#undef SIG_IGN
#define SIG_ERR (-1)
#define SIG_IGN ((void (*)(int))1)
#define SIGCLD SIGCHLD
#define SIGRTMIN 34
#define SIGRTMAX 64

#define SI_USER 0
#define SI_KERNEL 128
#define SI_QUEUE -1
#define SI_TIMER -2
#define SI_MESGQ -3
#define SI_ASYNCIO -4
#define SI_SIGIO -5
#define SI_TKILL -6
#define CLD_EXITED 1
#define CLD_KILLED 2
#define CLD_DUMPED 3
#define CLD_TRAPPED 4
#define CLD_STOPPED 5
#define CLD_CONTINUED 6

#define WCONTINUED 8
#define WIFCONTINUED(status) ((status) == 0xffff)

typedef struct {
    int si_signo, si_errno, si_code, si_status;
    pid_t si_pid;
    uid_t si_uid;
    void *si_addr;
    long si_band;
} siginfo_t;

#define sigset_t host_signals_signal_set_t
#define sigemptyset(set) (*(set) = 0)
#define sigfillset(set) (*(set) = UINT64_MAX)
#define sigaddset(set, signal) (*(set) |= UINT64_C(1) << ((signal) - 1), 0)
#define sigismember(set, signal) (*(set) >> ((signal) - 1) & 1)
#define sigprocmask signal_mask
#define sigtimedwait signal_wait
#define sigwaitinfo(set, information) signal_wait(set, information, NULL)
#define alarm host_signals_set_alarm

// A child's use of resources is not measured, so it stays zero.
#define wait4(child, status, options, usage) waitpid(child, status, options)
#define wait3(status, options, usage) waitpid(-1, status, options)
#define wait(status) waitpid(-1, status, 0)

static int signal_mask(int how, const sigset_t *set, sigset_t *previous);
static int signal_wait(const sigset_t *set, siginfo_t *information, const struct timespec *timeout);
