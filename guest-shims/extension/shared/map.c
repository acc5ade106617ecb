// `Map`, and its cursor. A key is stored as a letter for its type, followed by its text.
#include "extension/callback.h"
#include "extension/shared/common.h"
#include <ext/spl/spl_array.h>

// Returns NULL if it has thrown.
static zend_string *write_key(zval *key) {
    ZVAL_DEREF(key);
    if (Z_TYPE_P(key) == IS_LONG) return zend_strpprintf(0, "i" ZEND_LONG_FMT, Z_LVAL_P(key));
    if (Z_TYPE_P(key) != IS_STRING)
        THROW(TypeException, "A key is an int or a string, not %s", zend_zval_value_name(key));
    if (Z_TYPE_P(key) != IS_STRING || !key_fits(Z_STRLEN_P(key))) return NULL;
    return zend_string_concat2("s", 1, Z_STRVAL_P(key), Z_STRLEN_P(key));
}

static void read_key(const zend_string *key, zval *return_value) {
    if (ZSTR_VAL(key)[0] == 'i') RETURN_LONG(ZEND_ATOL(ZSTR_VAL(key) + 1));
    RETURN_STRINGL(ZSTR_VAL(key) + 1, ZSTR_LEN(key) - 1);
}

// Returns the entry's version, which is 0 if there is no entry or if it has thrown.
static uint64_t get(host_shared_id_t id, zval *key, zval *value) {
    host_shared_entry_t entry = {0};
    zend_string *written = write_key(key);
    if (written) {
        (void)SHARED(host_shared_get(id, STRING_BYTES(written), &entry, &error));
        zend_string_release(written);
    }
    take_value(&entry.data, value);
    return entry.version;
}

// Stores `value` or, if it is NULL, removes the entry. Returns the previous version, as `get` does, and stores the
// previous value in `old` unless that is NULL.
static uint64_t put(host_shared_id_t id, zval *key, zval *value, uint64_t *expected_version, zval *old) {
    if (value) ZVAL_DEREF(value);
    if (value && Z_ISNULL_P(value)) return THROW(TypeException, "A map cannot hold null, which stands for no entry");
    zend_string *written = write_key(key);
    if (!written) return 0;
    host_shared_entry_t entry = {0};
    struct writer writer = writer_for_shared_state();
    host_shared_value_t *staged = value && write_value(&writer, value) ? writer_stage(&writer) : NULL;
    if (staged || !value)
        (void)SHARED(host_shared_put(id, STRING_BYTES(written), staged, expected_version, old, &entry, &error));
    writer_free(&writer);
    zend_string_release(written);
    if (old) take_value(&entry.data, old);
    return entry.version;
}

// Parses `int|string $key` into `key`, and `count` more arguments of any type into `values`.
#define PARSE_KEY_AND(count)                          \
    zend_string *text;                                \
    zend_long number = 0;                             \
    zval key, *values[2];                             \
    ZEND_PARSE_PARAMETERS_START(1 + count, 1 + count) \
    Z_PARAM_STR_OR_LONG(text, number)                 \
    if (count > 0) {                                  \
        Z_PARAM_ZVAL(values[0])                       \
    }                                                 \
    if (count > 1) {                                  \
        Z_PARAM_ZVAL(values[1])                       \
    }                                                 \
    ZEND_PARSE_PARAMETERS_END();                      \
    ZVAL_LONG(&key, number);                          \
    if (text) ZVAL_STR(&key, text)

METHOD(Shared_Map, __construct) {
    zend_long most;
    bool is_null = true;
    PARSE_ARGS("|l!", &most, &is_null);
    if (!is_null && most <= 0) RETURN_THROWING(TypeException, "$maxEntries must be greater than 0, or null");
    shared_create(THIS, (host_shared_design_t){HOST_SHARED_DESIGN_DICTIONARY,
                                               {.dictionary = is_null ? UINT64_MAX : (uint64_t)most}});
}

METHOD(Shared_Map, get) {
    PARSE_KEY_AND(0);
    get(SHARED_ID, &key, return_value);
}

METHOD(Shared_Map, set) {
    PARSE_KEY_AND(1);
    put(SHARED_ID, &key, values[0], NULL, NULL);
}

METHOD(Shared_Map, setIfAbsent) {
    PARSE_KEY_AND(1);
    put(SHARED_ID, &key, values[0], &(uint64_t){0}, return_value);
}

METHOD(Shared_Map, swap) {
    PARSE_KEY_AND(1);
    put(SHARED_ID, &key, values[0], NULL, return_value);
}

METHOD(Shared_Map, pop) {
    PARSE_KEY_AND(0);
    put(SHARED_ID, &key, NULL, NULL, return_value);
}

METHOD(Shared_Map, remove) {
    PARSE_KEY_AND(0);
    RETURN_BOOL(put(SHARED_ID, &key, NULL, NULL, NULL));
}

// Compares as `===` does, except that two handles to the same shared object are equal.
static bool is_as_written(zval *value, zval *expected, const struct writer *written) {
    if (!written->objects.ptr) return zend_is_identical(value, expected);
    struct writer writer = writer_for_shared_state();
    bool is_same = write_value(&writer, value) && zend_string_equals(writer.data.s, written->data.s);
    writer_free(&writer);
    return is_same;
}

METHOD(Shared_Map, compareAndSet) {
    PARSE_KEY_AND(2);
    struct writer expected = writer_for_shared_state();
    RETVAL_FALSE;
    for (bool is_same = write_value(&expected, values[0]);
         is_same && !EG(exception) && Z_TYPE_P(return_value) == IS_FALSE;) {
        zval current;
        uint64_t version = get(SHARED_ID, &key, &current);
        is_same = !EG(exception) && is_as_written(&current, values[0], &expected);
        zval_ptr_dtor(&current);
        RETVAL_BOOL(is_same &&
                    put(SHARED_ID, &key, Z_ISNULL_P(values[1]) ? NULL : values[1], &version, NULL) == version);
    }
    writer_free(&expected);
}

METHOD(Shared_Map, clear) {
    PARSE_NO_ARGS();
    uint64_t count;
    if (SHARED(host_shared_clear(SHARED_ID, &count, &error))) RETURN_LONG(count);
}

METHOD(Shared_Map, maxEntries) {
    PARSE_NO_ARGS();
    host_shared_extent_t extent;
    if (SHARED(host_shared_measure(SHARED_ID, &extent, &error)) && extent.limit != UINT64_MAX)
        RETURN_LONG(extent.limit);
}

METHOD(Shared_Map, forEach) {
    struct callback visit;
    PARSE_ARGS("f", CALLBACK(visit));
    HashTable *keys = zend_new_array(0);
    list_keys(&SHARED_ID, keys);
    ZEND_HASH_FOREACH_VAL(keys, zval * written) {
        zval entry[2], result = {0};
        read_key(Z_STR_P(written), &entry[0]);
        if (get(SHARED_ID, &entry[0], &entry[1])) callback_call(&visit, &result, 2, entry);
        bool stops = Z_TYPE(result) == IS_FALSE;
        zval_ptr_dtor(&entry[0]);
        zval_ptr_dtor(&entry[1]);
        zval_ptr_dtor(&result);
        if (stops || EG(exception)) break;
    }
    ZEND_HASH_FOREACH_END();
    zend_array_destroy(keys);
}

// Returns an iterator over a method's only argument, or NULL if it has thrown.
static zend_object_iterator *parse_iterable(zend_execute_data *execute_data) {
    zval *iterable, traversable;
    ZEND_PARSE_PARAMETERS_START(1, 1)
    Z_PARAM_ITERABLE(iterable)
    ZEND_PARSE_PARAMETERS_END_EX(return NULL);
    if (Z_TYPE_P(iterable) == IS_OBJECT) return Z_OBJCE_P(iterable)->get_iterator(Z_OBJCE_P(iterable), iterable, false);
    object_init_with_constructor(&traversable, spl_ce_ArrayIterator, 1, iterable, NULL);
    zend_object_iterator *iterator = spl_ce_ArrayIterator->get_iterator(spl_ce_ArrayIterator, &traversable, false);
    zval_ptr_dtor(&traversable);
    return iterator;
}

// Moves to the first item or to the next, and returns it. Returns NULL at the end, or if it has thrown.
static zval *step(zend_object_iterator *iterator, bool to_first) {
    if (!iterator || EG(exception)) return NULL;
    iterator->index = to_first ? 0 : iterator->index + 1;
    if (!to_first) iterator->funcs->move_forward(iterator);
    if (to_first && iterator->funcs->rewind) iterator->funcs->rewind(iterator);
    bool is_valid = !EG(exception) && iterator->funcs->valid(iterator) == SUCCESS && !EG(exception);
    zval *item = is_valid ? iterator->funcs->get_current_data(iterator) : NULL;
    return EG(exception) ? NULL : item;
}

METHOD(Shared_Map, setMany) {
    zend_object_iterator *entries = parse_iterable(execute_data);
    RETVAL_LONG(0);
    for (zval *item = step(entries, true); item; item = step(entries, false), Z_LVAL_P(return_value)++) {
        zval key, value;
        ZVAL_COPY(&value, item);
        ZVAL_LONG(&key, entries->index);
        if (entries->funcs->get_current_key) entries->funcs->get_current_key(entries, &key);
        if (!EG(exception)) put(SHARED_ID, &key, &value, NULL, NULL);
        zval_ptr_dtor(&key);
        zval_ptr_dtor(&value);
    }
    if (entries) zend_iterator_dtor(entries);
}

METHOD(Shared_Map, removeMany) {
    zend_object_iterator *keys = parse_iterable(execute_data);
    RETVAL_LONG(0);
    for (zval *key = step(keys, true); key; key = step(keys, false))
        Z_LVAL_P(return_value) += put(SHARED_ID, key, NULL, NULL, NULL) > 0;
    if (keys) zend_iterator_dtor(keys);
}

// A cursor's fields. Its number says whether it has started, and its value is null at the end.
enum { MAP, KEYS, KEY, VALUE };

METHOD(Shared_Map, getMany) {
    zend_object_iterator *keys = parse_iterable(execute_data);
    if (!keys) RETURN_THROWS();
    struct record *cursor = record_new(return_value, classes.KeyCursor, false);
    ZVAL_OBJ_COPY(&cursor->fields[MAP], THIS);
    ZVAL_OBJ(&cursor->fields[KEYS], &keys->std);
}

static void seek(struct record *cursor, bool to_first) {
    zend_object_iterator *keys = zend_iterator_unwrap(&cursor->fields[KEYS]);
    zval *found = step(keys, to_first), key, value;
    ZVAL_NULL(&value);
    while (found && !get(record_of(Z_OBJ(cursor->fields[MAP]))->number, found, &value)) found = step(keys, false);
    ZVAL_NULL(&key);
    if (found) ZVAL_COPY_DEREF(&key, found);
    cursor->number = true;
    record_set(cursor, KEY, &key);
    record_set(cursor, VALUE, &value);
}

static struct record *started(struct record *cursor) {
    if (!cursor->number) seek(cursor, true);
    return cursor;
}

PRIVATE_CONSTRUCTOR(Shared_Map_KeyCursor)

METHOD(Shared_Map_KeyCursor, rewind) {
    PARSE_NO_ARGS();
    seek(RECORD, true);
}

METHOD(Shared_Map_KeyCursor, next) {
    PARSE_NO_ARGS();
    seek(started(RECORD), false);
}

METHOD(Shared_Map_KeyCursor, valid) {
    PARSE_NO_ARGS();
    RETURN_BOOL(!Z_ISNULL(started(RECORD)->fields[VALUE]));
}

METHOD(Shared_Map_KeyCursor, key) {
    PARSE_NO_ARGS();
    RETURN_COPY(&started(RECORD)->fields[KEY]);
}

METHOD(Shared_Map_KeyCursor, current) {
    PARSE_NO_ARGS();
    RETURN_COPY(&started(RECORD)->fields[VALUE]);
}
