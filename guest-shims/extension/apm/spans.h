// Opens and annotates spans, for the `oxphp_apm_*` functions and the automatic tracing. The host stores them by
// request.
#pragma once
#include "extension/classes.h"
#include "host.h"

// One byte more than the host keeps of a text, so that it can tell when it must mark one as truncated.
enum { MAX_SPAN_TEXT = (16 << 10) + 1 };
#define SPAN_TEXT(data, length) ((host_types_bytes_t){(uint8_t *)(data), MIN((size_t)(length), MAX_SPAN_TEXT)})
#define SPAN_STRING(string) SPAN_TEXT(ZSTR_VAL(string), ZSTR_LEN(string))

enum { MAX_ATTRIBUTES = 64 };

// A list of attributes for the host, and the strings that it borrows.
struct span_attributes {
    host_spans_attributes_t list;
    typeof(*(host_spans_attributes_t){0}.ptr) pairs[MAX_ATTRIBUTES];
    zend_string *texts[MAX_ATTRIBUTES][2];
};

// Converts a PHP array, which may be NULL.
void span_attributes_init(struct span_attributes *all, HashTable *given);
void span_attributes_free(struct span_attributes *all);

// Returns the empty string if APM is off.
zend_string *current_trace_id(void);

// `attributes` and `statement` may be NULL. Returns 0 if no span is recorded.
host_spans_span_t span_begin(zend_string *name, HashTable *attributes, zend_string *statement);

// Ends a span, and records on it the exception that is being thrown, if any.
void span_end(host_spans_span_t span);
