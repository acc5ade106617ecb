// PHP's values as bytes, which the host keeps and any of the tenant's instances can read.
//
// Values that are identical have the same bytes.
#pragma once
#include "extension/classes.h"
#include "host.h"
#include <zend_smart_str.h>

struct writer {
    smart_str data;
    // The shared objects that `data` names.
    host_shared_list_id_t objects;
    uint64_t max_size;
    // What to throw.
    zend_class_entry *wrong_type, *too_large;
    host_shared_value_t last_chunk;
};

struct writer writer_for_shared_state(void);
struct writer writer_for_task(void);
void writer_free(struct writer *writer);

// False if it has thrown. The value must last until the host has been given it.
bool write_value(struct writer *writer, zval *value);

// What to give the host's next call, which has been sent the rest. NULL if it has thrown.
host_shared_value_t *writer_stage(struct writer *writer);

// Steps `rest` over one value. Read all that the host gives, or the objects that it names are never released.
void read_value(host_types_bytes_t *rest, zval *result);

// Reads the one value that the host has given, and frees it. No bytes are null.
void take_value(host_types_bytes_t *given, zval *result);
