// `php-cli.wasm` is the guest with this folder in place of the host: it implements the imports of wit/ on plain WASI.
//
// An import that is not implemented is unreachable, because one in absent.c fails first. It is linked as a trap.
#include "libc/process.h"
#include "startup/cli.h"
#include "task/task.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wasi/api.h>

void __wasm_call_ctors(void);
void __component_type_object_force_link_host(void) {}

// This function must have no stack frame: see task/stack.h.
__attribute__((export_name("_start"))) void _start(void) {
    __wasm_call_ctors();
    process_load_settings();
    task_run(0, cli_run);
    abort();
}

__attribute__((import_module("wasi:cli/exit@0.2.12"), import_name("exit-with-code"))) void exit_with_code(uint8_t);

// Replaces the adapter's `proc_exit`, which can report only the statuses 0 and 1.
void __imported_wasi_snapshot_preview1_proc_exit(int32_t status) {
    exit_with_code(status);
}

static host_types_bytes_t bytes_of(const void *text) {
    return (host_types_bytes_t){(uint8_t *)text, strlen(text)};
}

// libc takes the environment from WASI by itself.
void host_process_settings(host_process_configuration_t *settings) {
    size_t count, size;
    if (__wasi_args_sizes_get(&count, &size) != 0) abort();
    uint8_t **words = malloc(count * sizeof *words), *text = malloc(size);
    host_types_bytes_t *arguments = malloc(count * sizeof *arguments);
    if (!words || !text || !arguments || __wasi_args_get(words, text) != 0) abort();
    for (size_t i = 1; i < count; i++) arguments[i - 1] = bytes_of(words[i]);
    *settings = (host_process_configuration_t){.arguments = {arguments, count - 1},
                                               .working_directory = bytes_of("/"),
                                               .process_id = 1,
                                               .superglobals = true,
                                               .lacks_shared_state = true};
}

void host_process_log(host_process_level_t, host_types_bytes_t *message) {
    fprintf(stderr, "%.*s\n", (int)message->len, message->ptr);
}

static uint64_t read_clock(__wasi_clockid_t clock) {
    __wasi_timestamp_t time;
    if (__wasi_clock_time_get(clock, 1, &time) != 0) abort();
    return time;
}

void wasi_clocks_wall_clock_now(wasi_clocks_wall_clock_datetime_t *now) {
    uint64_t time = read_clock(__WASI_CLOCKID_REALTIME);
    *now = (wasi_clocks_wall_clock_datetime_t){time / 1000000000, time % 1000000000};
}

uint64_t wasi_clocks_monotonic_clock_now(void) {
    return read_clock(__WASI_CLOCKID_MONOTONIC);
}

uint64_t wasi_random_random_get_random_u64(void) {
    uint64_t number;
    if (__wasi_random_get((uint8_t *)&number, sizeof number) != 0) abort();
    return number;
}

bool host_tasks_sleep(uint64_t duration, bool, host_types_error_t *error) {
    __wasi_subscription_t alarm = {
        .u = {__WASI_EVENTTYPE_CLOCK, {.clock = {__WASI_CLOCKID_MONOTONIC, duration, 1, 0}}}};
    *error = HOST_TYPES_ERROR_IO;
    return __wasi_poll_oneoff(&alarm, &(__wasi_event_t){0}, 1, &(size_t){0}) == 0;
}

bool host_tasks_claim_stack(void) {
    return true;
}

void host_tasks_release_stack(void) {}

void host_pages_discard(host_list_u8_t *range) {
    memset(range->ptr, 0, range->len);
}
