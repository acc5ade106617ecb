#include "extension/marshalling/handles.h"

static zend_class_entry **const kinds[HANDLE_KINDS] = {
    &classes.Counter, &classes.Atomic,  &classes.Flag, &classes.Once,
    &classes.Mutex,   &classes.Channel, &classes.Map,  &classes.Pool,
};

static zend_object_handlers handlers;

// The number of handles to each shared object, by id.
static HashTable counts;

int handle_kind(const zend_object *object) {
    int kind = HANDLE_KINDS - 1;
    while (kind >= 0 && *kinds[kind] != object->ce) kind--;
    return kind;
}

zend_class_entry *handle_class(int kind) {
    return *kinds[kind];
}

static void detach(zend_object *object) {
    host_shared_id_t id = record_of(object)->number;
    zval *count = zend_hash_index_find(&counts, id);
    if (!count || --Z_LVAL_P(count) > 0) return;
    zend_hash_index_del(&counts, id);
    host_shared_release(id);
}

void handle_attach(zend_object *object, host_shared_id_t id) {
    detach(object);
    record_of(object)->number = id;
    zval *count = zend_hash_index_lookup(&counts, id);
    zend_long before = Z_TYPE_P(count) == IS_LONG ? Z_LVAL_P(count) : 0;
    ZVAL_LONG(count, before + 1);
}

void handle_new(zval *result, zend_class_entry *class, host_shared_id_t id) {
    handle_attach(&record_new(result, class, 0)->object, id);
}

static void free_handle(zend_object *object) {
    detach(object);
    record_handlers.free_obj(object);
}

static int compare(zval *one, zval *other) {
    ZEND_COMPARE_OBJECTS_FALLBACK(one, other);
    return record_of(Z_OBJ_P(one))->number == record_of(Z_OBJ_P(other))->number ? 0 : ZEND_UNCOMPARABLE;
}

static int refuse_class(zend_class_entry *interface, zend_class_entry *class) {
    zend_error_noreturn(E_ERROR, "%s cannot implement %s, which is only for the built-in shared classes",
                        ZSTR_VAL(class->name), ZSTR_VAL(interface->name));
}

void handles_install(void) {
    zend_hash_init(&counts, 8, NULL, NULL, true);
    zend_hash_real_init_mixed(&counts);
    for (int kind = 0; kind < HANDLE_KINDS && *kinds[kind]; kind++) {
        record_adopt(*kinds[kind]);
        (*kinds[kind])->default_object_handlers = &handlers;
    }
    handlers = record_handlers;
    handlers.free_obj = free_handle;
    handlers.compare = compare;
    classes.Shareable->interface_gets_implemented = refuse_class;
}

METHOD(Shared_Counter, id) {
    PARSE_NO_ARGS();
    RETURN_LONG(SHARED_ID);
}

ALIAS(Shared_Atomic, id, Shared_Counter, id)
ALIAS(Shared_Flag, id, Shared_Counter, id)
ALIAS(Shared_Once, id, Shared_Counter, id)
ALIAS(Shared_Mutex, id, Shared_Counter, id)
ALIAS(Shared_Channel, id, Shared_Counter, id)
ALIAS(Shared_Map, id, Shared_Counter, id)
ALIAS(Shared_Pool, id, Shared_Counter, id)
