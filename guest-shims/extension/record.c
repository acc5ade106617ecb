#include "extension/record.h"

enum { FIELD_COUNT = sizeof(struct record){0}.fields / sizeof(zval) };

zend_object_handlers record_handlers;

static zend_object *create(zend_class_entry *class) {
    struct record *record = zend_object_alloc(sizeof *record, class);
    zend_object_std_init(&record->object, class);
    return &record->object;
}

static void free_fields(zend_object *object) {
    for (int i = 0; i < FIELD_COUNT; i++) record_set(record_of(object), i, &(zval){0});
    zend_object_std_dtor(object);
}

static HashTable *list_fields(zend_object *object, zval **fields, int *count) {
    *fields = record_of(object)->fields;
    *count = FIELD_COUNT;
    return NULL;
}

void record_adopt(zend_class_entry *class) {
    record_handlers = std_object_handlers;
    record_handlers.offset = offsetof(struct record, object);
    record_handlers.free_obj = free_fields;
    record_handlers.get_gc = list_fields;
    record_handlers.clone_obj = NULL;
    record_handlers.compare = zend_objects_not_comparable;
    class->create_object = create;
    class->default_object_handlers = &record_handlers;
}

struct record *record_new(zval *result, zend_class_entry *class, uint64_t number) {
    ZVAL_OBJ(result, create(class));
    record_of(Z_OBJ_P(result))->number = number;
    return record_of(Z_OBJ_P(result));
}

void record_set(struct record *record, int field, zval *value) {
    zval old = record->fields[field];
    ZVAL_COPY_VALUE(&record->fields[field], value);
    zval_ptr_dtor(&old);
}
