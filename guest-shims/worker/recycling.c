#include "worker/recycling.h"
#include <extensions/gd_heap.h>
#include <syslog.h>

enum {
    MAX_FATALS_IN_A_ROW = 3,
    // How much memory aborted requests may leak before the worker is replaced.
    MAX_LEAKED_BYTES = 4 << 20,
};

static bool scheduled;
static host_process_exit_reason_t reason;
static int fatals_in_a_row;
// The heap's size when the worker was last idle; 0 before that has happened.
static size_t idle_heap;
static bool may_have_leaked;

static size_t heap_size(void) {
    return zend_memory_usage(false) + gd_heap_usage();
}

void recycling_schedule(host_process_exit_reason_t why) {
    if (!scheduled) reason = why;
    scheduled = true;
}

const char *recycling_reason(void) {
    static const char *const names[] = {
        [HOST_PROCESS_EXIT_REASON_SCHEDULED] = "scheduled",
        [HOST_PROCESS_EXIT_REASON_MAX_MEMORY] = "max_memory",
        [HOST_PROCESS_EXIT_REASON_ERROR] = "error",
    };
    return scheduled ? names[reason] : NULL;
}

static void count_fatals(enum outcome outcome) {
    if (outcome <= OUTCOME_EXITED) fatals_in_a_row = 0;
    if (outcome != OUTCOME_FATAL) return;
    syslog(LOG_WARNING, "A request ended in a fatal error: %d in a row on this worker", ++fatals_in_a_row);
    if (fatals_in_a_row >= MAX_FATALS_IN_A_ROW) recycling_schedule(HOST_PROCESS_EXIT_REASON_ERROR);
}

static void check_idle_heap(void) {
    size_t heap = heap_size();
    if (may_have_leaked && idle_heap > 0 && heap > idle_heap + MAX_LEAKED_BYTES) {
        syslog(LOG_WARNING, "Requests that were stopped halfway have left %zu bytes in the heap", heap - idle_heap);
        recycling_schedule(HOST_PROCESS_EXIT_REASON_SCHEDULED);
    }
    // After a possible leak the baseline stays, so that many small leaks add up.
    if (!may_have_leaked || idle_heap == 0) idle_heap = heap;
    if (zend_memory_usage(false) > (size_t)PG(memory_limit)) recycling_schedule(HOST_PROCESS_EXIT_REASON_SCHEDULED);
}

void recycling_after(const struct request *request) {
    count_fatals(request->outcome);
    if (request->corrupted_worker) recycling_schedule(HOST_PROCESS_EXIT_REASON_SCHEDULED);
    may_have_leaked |= request->may_have_leaked;
    if (request_count_in_flight() == 0) check_idle_heap();
    host_process_note_heap(heap_size());
    uint64_t max_heap = settings.worker.val.max_heap;
    if (max_heap > 0 && heap_size() > max_heap) recycling_schedule(HOST_PROCESS_EXIT_REASON_MAX_MEMORY);
    if (scheduled) host_process_schedule_exit(reason);
}
