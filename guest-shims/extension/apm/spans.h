// Spans that PHP opens. The host keeps them, for each request apart.
#pragma once
#include "extension/classes.h"
#include "host.h"

// The host keeps no more of one text.
enum { MAX_SPAN_TEXT = (16 << 10) + 1 };
#define SPAN_TEXT(data, length) ((host_types_bytes_t){(uint8_t *)(data), MIN((size_t)(length), MAX_SPAN_TEXT)})
#define SPAN_STRING(string) SPAN_TEXT(ZSTR_VAL(string), ZSTR_LEN(string))

enum { MAX_ATTRIBUTES = 64 };

// A list for the host, and the texts that it points to.
struct span_attributes {
    host_spans_attributes_t list;
    typeof(*(host_spans_attributes_t){0}.ptr) pairs[MAX_ATTRIBUTES];
    zend_string *texts[MAX_ATTRIBUTES][2];
};

// `given` may be NULL.
void span_attributes_init(struct span_attributes *all, HashTable *given);
void span_attributes_free(struct span_attributes *all);

// Empty with APM off.
zend_string *current_trace_id(void);

// `attributes` and `statement` may be NULL. Gives 0 if nothing is recorded.
host_spans_span_t span_begin(zend_string *name, HashTable *attributes, zend_string *statement);

// Also records the exception that is being thrown, if any.
void span_end(host_spans_span_t span);
