// A record is a PHP object with hidden state, which scripts can neither read nor clone. The state is a number and a few
// values, and each class defines what they mean.
#pragma once
#include "extension/classes.h"

struct record {
    uint64_t number;
    // Each field starts as IS_UNDEF.
    zval fields[4];
    zend_object object;
};

extern zend_object_handlers record_handlers;

// Makes all objects of a class records.
void record_adopt(zend_class_entry *class);

struct record *record_new(zval *result, zend_class_entry *class, uint64_t number);

static inline struct record *record_of(zend_object *object) {
    return (struct record *)((char *)object - offsetof(struct record, object));
}

// Takes ownership of `value`. The old value is freed last, since that can run PHP code.
void record_set(struct record *record, int field, zval *value);

#define RECORD record_of(THIS)
