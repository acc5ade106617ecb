// Marshals PHP values to bytes, which the host stores and any of the tenant's instances can read.
//
// Identical values have identical bytes.
#pragma once
#include "extension/classes.h"
#include "host.h"
#include <zend_smart_str.h>

struct writer {
    smart_str data;
    // The shared objects that `data` refers to.
    host_shared_list_id_t objects;
    uint64_t max_size;
    // The classes of the exceptions to throw.
    zend_class_entry *wrong_type, *too_large;
    host_shared_value_t last_chunk;
};

struct writer writer_for_shared_state(void);
struct writer writer_for_task(void);
void writer_free(struct writer *writer);

// Appends a value. Returns false if it has thrown. The value must stay alive until the host has received it.
bool write_value(struct writer *writer, zval *value);

// Sends all but the last chunk to the host, and returns that chunk, to be passed in the next call. Returns NULL if it
// has thrown.
host_shared_value_t *writer_stage(struct writer *writer);

// Reads one value, and advances `rest` past it. Read every value that the host returns, or the shared objects that it
// refers to are never released.
void read_value(host_types_bytes_t *rest, zval *result);

// Reads the single value that the host has returned, and frees the bytes. An empty string reads as null.
void take_value(host_types_bytes_t *given, zval *result);
