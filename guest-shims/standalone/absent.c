// The imports that plain WASI has no equivalent for. Each fails, or does nothing.
#include "host.h"

#define REFUSE(import, ...)                                    \
    bool import(__VA_ARGS__, host_types_error_t *error) {      \
        return *error = HOST_TYPES_ERROR_NOT_SUPPORTED, false; \
    }

typedef host_types_bytes_t *bytes;

REFUSE(host_files_disk_space, bytes, host_files_space_t *)
REFUSE(host_files_set_mode, bytes, uint32_t)
REFUSE(host_files_try_lock, uint32_t, host_files_lock_kind_t)
REFUSE(host_files_try_lock_range, uint32_t, host_files_lock_kind_t, uint64_t, uint64_t)
REFUSE(host_files_is_locked, uint32_t, uint64_t, bool *)
REFUSE(host_descriptors_poll, host_descriptors_list_tuple2_descriptor_events_t *, uint64_t *, bool,
       host_descriptors_list_events_t *)
REFUSE(host_sockets_open, host_sockets_family_t, host_sockets_kind_t, uint32_t *)
REFUSE(host_sockets_open_pair, host_sockets_kind_t, host_sockets_tuple2_descriptor_descriptor_t *)
REFUSE(host_sockets_local_address, uint32_t, host_sockets_address_t *)
REFUSE(host_sockets_peer_address, uint32_t, host_sockets_address_t *)
REFUSE(host_sockets_look_up, bytes, bool, host_sockets_list_bytes_t *)
REFUSE(host_sockets_query, bytes, uint16_t, bool, bytes)
REFUSE(host_programs_start, host_programs_list_bytes_t *, host_programs_list_bytes_t *, bytes,
       host_programs_list_option_descriptor_t *, uint32_t *)
REFUSE(host_programs_detach, uint32_t)
REFUSE(host_programs_await_end, uint32_t, bool, bool, host_tuple2_u32_u32_t *)
REFUSE(host_signals_send, int32_t, uint8_t)
REFUSE(host_signals_wait, uint64_t, uint64_t *, bool, host_signals_notice_t *)
REFUSE(host_mail_send, host_mail_list_bytes_t *, uint32_t, bool, uint8_t *)
REFUSE(host_mail_start, host_mail_list_bytes_t *, host_mail_list_option_descriptor_t *, uint32_t *)

// As on Linux, a field of `getrusage()` that is not measured is zero.
uint64_t host_process_cpu_time(void) {
    return 0;
}

uint64_t host_process_resident_bytes(void) {
    return 0;
}

void host_process_load_averages(host_tuple3_f64_f64_f64_t *load) {
    *load = (host_tuple3_f64_f64_f64_t){0};
}

bool host_process_limit(host_process_limited_t, uint64_t *) {
    return false;
}

// Nothing can interrupt PHP here. `wasmtime -W timeout` ends it.
void host_tasks_set_time_limit(host_tasks_clock_t, uint32_t) {}

bool host_tasks_interruption(host_tasks_cause_t *) {
    return false;
}

// No signal arrives, not even an alarm's, and there is no other process.
void host_signals_set_action(uint8_t, host_signals_action_t) {}

void host_signals_set_mask(uint64_t) {}

uint32_t host_signals_set_alarm(uint32_t) {
    return 0;
}

bool host_signals_take(host_signals_notice_t *) {
    return false;
}

bool host_signals_relatives_of(uint32_t, host_signals_relatives_t *) {
    return false;
}

void host_signals_lead_group(void) {}

bool host_signals_is_told_to_stop(void) {
    return false;
}

// APCu behaves as a cache with no capacity.
void host_cache_configure(uint64_t *, uint32_t) {}

bool host_cache_get(bytes, bool, bytes) {
    return false;
}

bool host_cache_describe(bytes, host_cache_entry_t *) {
    return false;
}

bool host_cache_stage(bytes) {
    return false;
}

bool host_cache_put(bytes, bytes, uint32_t *, host_cache_condition_t *) {
    return false;
}

host_cache_lock_outcome_t host_cache_try_lock(bytes) {
    return HOST_CACHE_LOCK_OUTCOME_REFUSED;
}

void host_cache_entries(bytes, host_cache_list_entry_t *entries) {
    *entries = (host_cache_list_entry_t){0};
}

void host_cache_clear(void) {}

void host_cache_measure(host_cache_totals_t *totals) {
    *totals = (host_cache_totals_t){0};
}

// There is no page cache.
bool host_pagecache_purge(bytes) {
    return true;
}

bool host_pagecache_keep(uint32_t, uint32_t) {
    return false;
}

void host_pagecache_wordpress_hooks(bytes code) {
    *code = (host_types_bytes_t){0};
}

// There are no other instances to notify, and there is no tracing.
void host_scripts_announce(bytes) {}

void host_spans_header(host_string_t *header) {
    *header = (host_string_t){0};
}
