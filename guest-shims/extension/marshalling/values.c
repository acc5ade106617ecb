#include "extension/marshalling/values.h"
#include "base/errors.h"
#include "extension/marshalling/handles.h"

enum { MAX_DEPTH = 128, MAX_OBJECTS = 1 << 16, MAX_TASK_VALUE_BYTES = 64 << 20 };

// Each value starts with a tag. A handle's tag is TAG_HANDLE plus its kind.
enum tag : uint8_t {
    TAG_NULL,
    TAG_FALSE,
    TAG_TRUE,
    TAG_INTEGER,
    TAG_FLOAT,
    TAG_STRING,
    TAG_LIST,
    TAG_DICTIONARY,
    TAG_HANDLE
};

struct writer writer_for_shared_state(void) {
    return (struct writer){.max_size = host_shared_max_value_size(),
                           .wrong_type = classes.TypeException,
                           .too_large = classes.ValueTooLargeException};
}

struct writer writer_for_task(void) {
    return (struct writer){
        .max_size = MAX_TASK_VALUE_BYTES, .wrong_type = classes.AsyncException, .too_large = classes.AsyncException};
}

void writer_free(struct writer *writer) {
    smart_str_free(&writer->data);
    if (writer->objects.ptr) efree(writer->objects.ptr);
    writer->objects = (host_shared_list_id_t){0};
}

static bool put(struct writer *writer, const void *bytes, size_t length) {
    if ((uint64_t)smart_str_get_len(&writer->data) + length > writer->max_size) {
        zend_throw_exception_ex(writer->too_large, 0, "The value is larger than %" PRIu64 " bytes", writer->max_size);
        return false;
    }
    smart_str_appendl(&writer->data, bytes, length);
    return true;
}

#define PUT(writer, tag, type, value) (put(writer, &(uint8_t){tag}, 1) && put(writer, &(type){value}, sizeof(type)))

static bool put_string(struct writer *writer, const zend_string *text) {
    return PUT(writer, TAG_STRING, uint32_t, ZSTR_LEN(text)) && put(writer, ZSTR_VAL(text), ZSTR_LEN(text));
}

static bool put_handle(struct writer *writer, zend_object *object) {
    size_t count = writer->objects.len;
    if (count >= MAX_OBJECTS) {
        zend_throw_exception_ex(writer->too_large, 0, "The value holds more than %d shared objects", MAX_OBJECTS);
        return false;
    }
    // The capacity doubles whenever the count reaches a power of two.
    if ((count & (count - 1)) == 0)
        writer->objects.ptr = erealloc(writer->objects.ptr, MAX(2 * count, 1) * sizeof(host_shared_id_t));
    writer->objects.ptr[writer->objects.len++] = record_of(object)->number;
    return PUT(writer, TAG_HANDLE + handle_kind(object), host_shared_id_t, record_of(object)->number);
}

static bool put_value(struct writer *writer, zval *value, int depth);

static bool put_array(struct writer *writer, HashTable *array, int depth) {
    if (depth > MAX_DEPTH) {
        zend_throw_exception_ex(writer->wrong_type, 0, "The array holds itself, or is more than %d deep", MAX_DEPTH);
        return false;
    }
    bool is_list = zend_array_is_list(array);
    if (!PUT(writer, is_list ? TAG_LIST : TAG_DICTIONARY, uint32_t, zend_hash_num_elements(array))) return false;
    ZEND_HASH_FOREACH_KEY_VAL(array, zend_long index, zend_string * key, zval * item) {
        if (!is_list && !(key ? put_string(writer, key) : PUT(writer, TAG_INTEGER, zend_long, index))) return false;
        if (!put_value(writer, item, depth)) return false;
    }
    ZEND_HASH_FOREACH_END();
    return true;
}

static bool put_value(struct writer *writer, zval *value, int depth) {
    ZVAL_DEREF(value);
    switch (Z_TYPE_P(value)) {
    case IS_NULL:
        return put(writer, &(uint8_t){TAG_NULL}, 1);
    case IS_FALSE:
    case IS_TRUE:
        return put(writer, &(uint8_t){Z_TYPE_P(value) == IS_TRUE ? TAG_TRUE : TAG_FALSE}, 1);
    case IS_LONG:
        return PUT(writer, TAG_INTEGER, zend_long, Z_LVAL_P(value));
    case IS_DOUBLE:
        return PUT(writer, TAG_FLOAT, double, Z_DVAL_P(value));
    case IS_STRING:
        return put_string(writer, Z_STR_P(value));
    case IS_ARRAY:
        return put_array(writer, Z_ARRVAL_P(value), depth + 1);
    case IS_OBJECT:
        if (handle_kind(Z_OBJ_P(value)) >= 0) return put_handle(writer, Z_OBJ_P(value));
    }
    zend_throw_exception_ex(writer->wrong_type, 0,
                            "Only null, scalars, arrays and shared objects can go to another instance, not %s",
                            zend_zval_value_name(value));
    return false;
}

bool write_value(struct writer *writer, zval *value) {
    return put_value(writer, value, 0);
}

host_shared_value_t *writer_stage(struct writer *writer) {
    host_types_bytes_t rest = {(uint8_t *)ZSTR_VAL(writer->data.s), ZSTR_LEN(writer->data.s)};
    for (host_shared_fault_t error; rest.len > MAX_TRANSFER; rest.ptr += MAX_TRANSFER, rest.len -= MAX_TRANSFER) {
        if (host_shared_stage(BYTES(rest.ptr, rest.len), &error)) continue;
        zend_throw_exception(writer->too_large, "There is no memory left for the value", 0);
        return NULL;
    }
    writer->last_chunk = (host_shared_value_t){rest, writer->objects};
    return &writer->last_chunk;
}

static void expect(bool holds) {
    if (!holds) zend_error_noreturn(E_ERROR, "Another instance has written a value that cannot be read");
}

static const void *get(host_types_bytes_t *rest, size_t length) {
    expect(length <= rest->len);
    rest->len -= length;
    return (rest->ptr += length) - length;
}

#define GET(rest, type) (*(type *)memcpy(&(type){0}, get(rest, sizeof(type)), sizeof(type)))

static void get_value(host_types_bytes_t *rest, zval *result, int depth);

static void get_array(host_types_bytes_t *rest, zval *return_value, bool is_list, int depth) {
    uint32_t count = GET(rest, uint32_t);
    expect(depth <= MAX_DEPTH && count <= rest->len);
    if (count == 0) RETURN_EMPTY_ARRAY();
    array_init_size(return_value, count);
    for (uint32_t i = 0; i < count; i++) {
        zval key, item;
        ZVAL_LONG(&key, i);
        if (!is_list) get_value(rest, &key, MAX_DEPTH);
        expect(Z_TYPE(key) == IS_LONG || Z_TYPE(key) == IS_STRING);
        get_value(rest, &item, depth);
        if (Z_TYPE(key) == IS_LONG) zend_hash_index_update(Z_ARRVAL_P(return_value), Z_LVAL(key), &item);
        if (Z_TYPE(key) == IS_STRING) zend_hash_update(Z_ARRVAL_P(return_value), Z_STR(key), &item);
        zval_ptr_dtor_nogc(&key);
    }
}

static void get_value(host_types_bytes_t *rest, zval *return_value, int depth) {
    enum tag tag = GET(rest, uint8_t);
    switch (tag) {
    case TAG_NULL:
        RETURN_NULL();
    case TAG_FALSE:
    case TAG_TRUE:
        RETURN_BOOL(tag == TAG_TRUE);
    case TAG_INTEGER:
        RETURN_LONG(GET(rest, zend_long));
    case TAG_FLOAT:
        RETURN_DOUBLE(GET(rest, double));
    case TAG_STRING:
        uint32_t length = GET(rest, uint32_t);
        RETURN_STRINGL(get(rest, length), length);
    case TAG_LIST:
    case TAG_DICTIONARY:
        return get_array(rest, return_value, tag == TAG_LIST, depth + 1);
    default:
        expect(tag - TAG_HANDLE < HANDLE_KINDS && handle_class(tag - TAG_HANDLE));
        handle_new(return_value, handle_class(tag - TAG_HANDLE), GET(rest, host_shared_id_t));
    }
}

void read_value(host_types_bytes_t *rest, zval *result) {
    get_value(rest, result, 0);
}

void take_value(host_types_bytes_t *given, zval *return_value) {
    if (given->len == 0) RETURN_NULL();
    read_value(&(host_types_bytes_t){given->ptr, given->len}, return_value);
    host_types_bytes_free(given);
}
