#include "programs/pcntl.h"
#include "base/errors.h"
#include "task/signals.h"
#include "task/task.h"
#include <zend_closures.h>

#include "programs/signal_api.h"

#define HAVE_SIGPROCMASK 1
#define HAVE_SIGTIMEDWAIT 1
#define HAVE_SIGWAITINFO 1
#define HAVE_STRUCT_SIGINFO_T 1
#define HAVE_WAIT3 1
#define HAVE_WAIT4 1
#define HAVE_WCONTINUED 1
#define execv(...) fail(ENOSYS)
#define execve(...) fail(ENOSYS)
#include <ext/pcntl/pcntl.c>

static sigset_t blocked, restarting;

static int signal_mask(int how, const sigset_t *set, sigset_t *previous) {
    if (previous) *previous = blocked;
    blocked = how == SIG_BLOCK ? blocked | *set : how == SIG_UNBLOCK ? blocked & ~*set : *set;
    blocked &= ~(UINT64_C(1) << (SIGKILL - 1) | UINT64_C(1) << (SIGSTOP - 1));
    host_signals_set_mask(blocked);
    signals_deliver();
    return 0;
}

static siginfo_t describe(const host_signals_notice_t *notice) {
    siginfo_t information = {.si_signo = notice->signal, .si_pid = notice->sender, .si_uid = getuid()};
    information.si_code = notice->sender ? SI_USER : SI_KERNEL;
    if (notice->status.is_some) {
        int status = notice->status.val;
        information.si_code = WIFEXITED(status) ? CLD_EXITED : CLD_KILLED;
        information.si_status = WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
    }
    return information;
}

static int signal_wait(const sigset_t *set, siginfo_t *information, const struct timespec *timeout) {
    uint64_t nanoseconds = timeout ? to_nanoseconds(timeout->tv_sec, timeout->tv_nsec) : 0;
    host_signals_notice_t notice;
    if (!WAIT(WAIT_SLEEP, host_signals_wait(*set, timeout ? &nanoseconds : NULL, share, &notice, &error))) {
        return fail(errno == ETIMEDOUT ? EAGAIN : errno);
    }
    *information = describe(&notice);
    return notice.signal;
}

// PHP runs a handler only between built-in functions, and most of those retry a wait that a signal interrupts. So under
// native PHP, a job that waits on a socket outlives its timeout. The alarm handler of Laravel's worker ends the
// process, so nothing is lost by breaking off the wait. For any other handler that could ruin a query.
static bool is_job_timeout(int signal) {
    zval *handler = zend_hash_index_find(&PCNTL_G(php_signal_table), signal);
    if (signal != SIGALRM || !PCNTL_G(async_signals) || !handler) return false;
    if (Z_TYPE_P(handler) != IS_OBJECT || Z_OBJCE_P(handler) != zend_ce_closure) return false;
    const zend_class_entry *scope = zend_get_closure_method_def(Z_OBJ_P(handler))->common.scope;
    return scope && zend_string_equals_literal(scope->name, "Illuminate\\Queue\\Worker");
}

static enum signal_effect queue_for_php(const host_signals_notice_t *notice) {
    siginfo_t information = describe(notice);
    pcntl_signal_handler(notice->signal, &information, NULL);
    if (is_job_timeout(notice->signal)) return SIGNAL_ABANDONS;
    return sigismember(&restarting, notice->signal) ? SIGNAL_RESTARTS : SIGNAL_INTERRUPTS;
}

// This and the next replace pcntl's php_signal.c. pcntl only tests whether the result is SIG_ERR.
Sigfunc *php_signal4(int signal, Sigfunc *handler, int restarts, int) {
    sigset_t only = UINT64_C(1) << (signal - 1);
    restarting = restarts ? restarting | only : restarting & ~only;
    signal_handler = queue_for_php;
    host_signals_set_action(signal, handler == pcntl_signal_handler ? HOST_SIGNALS_ACTION_CATCH
                                    : handler                       ? HOST_SIGNALS_ACTION_IGNORE
                                                                    : HOST_SIGNALS_ACTION_DEFAULT);
    return NULL;
}

Sigfunc *php_signal(int signal, Sigfunc *handler, int restarts) {
    return php_signal4(signal, handler, restarts, false);
}

static void on_interrupt(zend_execute_data *frame) {
    signals_deliver();
    pcntl_interrupt_function(frame);
}

static zend_result start(int type, int module_number) {
    zend_result result = PHP_MINIT(pcntl)(type, module_number);
    zend_interrupt_function = on_interrupt;
    return result;
}

// An instance can be neither copied nor replaced. The two functions are left out rather than left to fail, because
// programs test for them, and have another way of working without them.
zend_module_entry *pcntl_module(void) {
    static zend_function_entry functions[sizeof ext_functions / sizeof *ext_functions];
    zend_function_entry *next = functions;
    for (const zend_function_entry *function = ext_functions; function->fname; function++) {
        if (function->handler != zif_pcntl_fork && function->handler != zif_pcntl_exec) *next++ = *function;
    }
    pcntl_module_entry.functions = functions;
    pcntl_module_entry.module_startup_func = start;
    return &pcntl_module_entry;
}
