#include "extension/calls/profiler.h"
#include "base/settings.h"
#include "extension/apm/spans.h"
#include "extension/calls/attributes.h"
#include <zend_hrtime.h>

#define FUNCTION(name) \
    void zif_OxPHP_Profile_##name(zend_execute_data *execute_data, [[maybe_unused]] zval *return_value)

static bool start(bool is_forced) {
    if (!settings.instruments.has_profiler || !host_profiles_start(is_forced) || !calls_watch()) return false;
    calls->profile = PROFILE_RECORDING;
    return true;
}

void profiler_begin(void) {
    start(false);
}

#define HEAP (&(host_profiles_heap_t){zend_memory_usage(false), zend_memory_peak_usage(false)})

// Takes ownership of `given`, which is an array of attributes or NULL.
static void add_note(host_profiles_call_t call, host_profiles_note_kind_t kind, host_types_bytes_t name, zval *given) {
    struct span_attributes attributes;
    span_attributes_init(&attributes, given ? Z_ARRVAL_P(given) : NULL);
    host_profiles_add_note(call, kind, &name, &attributes.list);
    span_attributes_free(&attributes);
    if (given) zval_ptr_dtor(given);
}

static void add_tag(host_profiles_call_t call, zend_string *key, zval *value) {
    zval tags;
    array_init(&tags);
    Z_TRY_ADDREF_P(zend_hash_update(Z_ARRVAL(tags), key, value));
    add_note(call, HOST_PROFILES_NOTE_KIND_TAG, SPAN_STRING(ZSTR_EMPTY_ALLOC()), &tags);
}

static bool is_sampled_out(const struct call *call) {
    FOR_EACH_OF_CLASS(call, classes.Sample, return arc4random() / 0x1p32 >= Z_DVAL_P(PROPERTY(each, 0)))
    return false;
}

void profiler_enter(struct call *call, const zend_function *function) {
    if (attributes_exclude(function) || is_sampled_out(call)) return;
    bool is_script = ZEND_USER_CODE(function->type);
    zend_string *file = is_script ? function->op_array.filename : ZSTR_EMPTY_ALLOC(),
                *name = function->common.function_name ? get_function_or_method_name(function) : zend_string_copy(file);
    host_profiles_call_t number = 0;
    if (!host_profiles_enter(call->profiled, &SPAN_STRING(name), &SPAN_STRING(file),
                             is_script ? function->op_array.line_start : 0, HEAP, &number)) {
        calls->profile = PROFILE_FULL;
    }
    zend_string_release(name);
    if (!number) return;
    call->profiled = number;
    call->is_profiled = true;
    if (!call->attributes) return;
    call->started_at = zend_hrtime();
    call->heap_at_start = zend_memory_usage(false);
    FOR_EACH_OF_CLASS(call, classes.Tag, add_tag(number, Z_STR_P(PROPERTY(each, 0)), PROPERTY(each, 1)))
    FOR_EACH_OF_CLASS(call, classes.Mark, {
        zend_string *label = attribute_text_or_target(PROPERTY(each, 0), function);
        add_note(number, HOST_PROFILES_NOTE_KIND_MARK, SPAN_STRING(label), NULL);
        zend_string_release(label);
    })
}

static void add_excess(const struct call *call, host_profiles_note_kind_t kind, const char *threshold_name,
                       zend_long threshold, const char *amount_name, zend_long amount) {
    zval figures;
    array_init(&figures);
    add_assoc_long(&figures, threshold_name, threshold);
    add_assoc_long(&figures, amount_name, amount);
    add_note(call->profiled, kind, SPAN_STRING(ZSTR_EMPTY_ALLOC()), &figures);
}

void profiler_leave(struct call *call) {
    FOR_EACH_OF_CLASS(call, classes.SlowThreshold, {
        zend_long most = Z_LVAL_P(PROPERTY(each, 0)), elapsed = (zend_hrtime() - call->started_at) / 1000000;
        if (elapsed >= most)
            add_excess(call, HOST_PROFILES_NOTE_KIND_SLOW, "threshold_ms", most, "elapsed_ms", elapsed);
    })
    FOR_EACH_OF_CLASS(call, classes.MemoryThreshold, {
        zend_long most = Z_LVAL_P(PROPERTY(each, 0)), grown = (zend_long)zend_memory_usage(false) - call->heap_at_start;
        if (grown / 1024 >= most)
            add_excess(call, HOST_PROFILES_NOTE_KIND_MEMORY_SPIKE, "threshold_kb", most, "delta_bytes", grown);
    })
    host_profiles_leave(call->profiled, HEAP,
                        EG(exception) && instanceof_function(EG(exception)->ce, zend_ce_throwable));
}

FUNCTION(start) {
    PARSE_NO_ARGS();
    if (start(true)) calls_forget_profile();
}

static bool is_in_state(typeof(calls->profile) state) {
    return calls && calls->profile == state;
}

FUNCTION(pause) {
    PARSE_NO_ARGS();
    if (is_in_state(PROFILE_RECORDING)) calls->profile = PROFILE_PAUSED;
}

[[gnu::alias("zif_OxPHP_Profile_pause")]] FUNCTION(stop);

FUNCTION(resume) {
    PARSE_NO_ARGS();
    if (is_in_state(PROFILE_PAUSED)) calls->profile = PROFILE_RECORDING;
}

FUNCTION(is_active) {
    PARSE_NO_ARGS();
    RETURN_BOOL(is_in_state(PROFILE_RECORDING));
}

FUNCTION(mark) {
    zend_string *label;
    zval *attributes = NULL;
    PARSE_ARGS("S|a!", &label, &attributes);
    if (!is_in_state(PROFILE_RECORDING)) return;
    if (attributes) Z_TRY_ADDREF_P(attributes);
    add_note(calls_innermost(execute_data)->profiled, HOST_PROFILES_NOTE_KIND_MARK, SPAN_STRING(label), attributes);
}

FUNCTION(metric) {
    zend_string *name;
    zval value;
    ZVAL_DOUBLE(&value, 0);
    PARSE_ARGS("Sd", &name, &Z_DVAL(value));
    if (!is_in_state(PROFILE_RECORDING)) return;
    zend_string *key = zend_string_concat2(ZEND_STRL("metric."), ZSTR_VAL(name), ZSTR_LEN(name));
    add_tag(calls_innermost(execute_data)->profiled, key, &value);
    zend_string_release(key);
}
