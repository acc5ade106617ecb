// An object whose state PHP code can neither see nor copy: a number and a few values, which its class gives a meaning.
#pragma once
#include "extension/classes.h"

struct record {
    uint64_t number;
    // Undefined at first.
    zval fields[4];
    zend_object object;
};

extern zend_object_handlers record_handlers;

// Makes a class's objects records.
void record_adopt(zend_class_entry *class);

struct record *record_new(zval *result, zend_class_entry *class, uint64_t number);

static inline struct record *record_of(zend_object *object) {
    return (struct record *)((char *)object - offsetof(struct record, object));
}

// Takes over `value`. The old one is freed last, since that can run PHP code.
void record_set(struct record *record, int field, zval *value);

#define RECORD record_of(THIS)
