#include "apcu/iterator.h"
#include "apcu/cache.h"
#include "base/arginfo.h"
#include <ext/pcre/php_pcre.h>
#include <zend_interfaces.h>

// The fields of an item. Each is selected by the bit of its index in the iterator's format.
enum { TYPE, KEY, VALUE, NUM_HITS, MTIME, CTIME, DTIME, ATIME, REFCOUNT, MEM_SIZE, TTL, FIELD_COUNT };

static const struct {
    const char *constant, *name;
} fields[FIELD_COUNT] = {
    {"APC_ITER_TYPE", "type"},           {"APC_ITER_KEY", "key"},           {"APC_ITER_VALUE", "value"},
    {"APC_ITER_NUM_HITS", "num_hits"},   {"APC_ITER_MTIME", "mtime"},       {"APC_ITER_CTIME", "creation_time"},
    {"APC_ITER_DTIME", "deletion_time"}, {"APC_ITER_ATIME", "access_time"}, {"APC_ITER_REFCOUNT", "ref_count"},
    {"APC_ITER_MEM_SIZE", "mem_size"},   {"APC_ITER_TTL", "ttl"},
};

enum { LIST_ACTIVE = 1, LIST_DELETED };

struct iterator {
    // A pattern, a table whose keys are wanted, or null for all. It is undefined until the constructor has run.
    zval search;
    zend_long format;
    // The matching keys, as of the last rewind; NULL before the first.
    HashTable *keys;
    uint32_t position;
    // The entry at `position`.
    host_cache_entry_t entry;
    zend_long total_hits, total_size;
    zend_object object;
};

zend_class_entry *apcu_iterator_class;

static struct iterator *iterator_of(zend_object *object) {
    return (struct iterator *)((char *)object - offsetof(struct iterator, object));
}

static zend_object *create(zend_class_entry *class) {
    struct iterator *iterator = zend_object_alloc(sizeof *iterator, class);
    zend_object_std_init(&iterator->object, class);
    object_properties_init(&iterator->object, class);
    return &iterator->object;
}

static void forget_keys(struct iterator *iterator) {
    if (iterator->keys) zend_array_destroy(iterator->keys);
    iterator->keys = NULL;
}

static void destroy(zend_object *object) {
    forget_keys(iterator_of(object));
    zval_ptr_dtor(&iterator_of(object)->search);
    zend_object_std_dtor(object);
}

static bool matches(const zval *search, zend_string *key) {
    if (Z_TYPE_P(search) == IS_ARRAY) return zend_symtable_exists(Z_ARRVAL_P(search), key);
    if (Z_TYPE_P(search) != IS_STRING) return true;
    pcre_cache_entry *pattern = pcre_get_compiled_regex_cache(Z_STR_P(search));
    zval count = {0};
    if (pattern) php_pcre_match_impl(pattern, key, &count, NULL, false, 0, 0);
    return zend_is_true(&count);
}

static void keep_if_matching(const host_cache_entry_t *entry, void *context) {
    struct iterator *iterator = context;
    zval key;
    ZVAL_STRINGL(&key, (char *)entry->key.ptr, entry->key.len);
    if (!matches(&iterator->search, Z_STR(key))) return zval_ptr_dtor(&key);
    zend_hash_next_index_insert(iterator->keys, &key);
    iterator->total_hits += entry->hits;
    iterator->total_size += entry->size;
}

// NULL at the end.
static zend_string *current_key(const struct iterator *iterator) {
    zval *key = zend_hash_index_find(iterator->keys, iterator->position);
    return key ? Z_STR_P(key) : NULL;
}

// Moves to the first entry from `position` on that has not been deleted since it was listed.
static void seek(struct iterator *iterator, uint32_t position) {
    iterator->position = position;
    while (current_key(iterator) && !apcu_describe(current_key(iterator), &iterator->entry)) iterator->position++;
}

// Returns NULL if it has thrown.
static struct iterator *listed(zend_object *object) {
    struct iterator *iterator = iterator_of(object);
    if (Z_ISUNDEF(iterator->search)) {
        zend_throw_error(NULL, "Trying to use uninitialized APCUIterator");
        return NULL;
    }
    if (iterator->keys) return iterator;
    iterator->keys = zend_new_array(0);
    iterator->total_hits = iterator->total_size = 0;
    apcu_walk(keep_if_matching, iterator);
    seek(iterator, 0);
    return iterator;
}

bool apcu_iterator_delete(zend_object *object) {
    forget_keys(iterator_of(object));
    struct iterator *iterator = listed(object);
    if (!iterator) return false;
    ZEND_HASH_FOREACH_VAL(iterator->keys, zval * key) {
        apcu_delete(Z_STR_P(key));
    }
    ZEND_HASH_FOREACH_END();
    forget_keys(iterator);
    return true;
}

static void make_search(zval *given, zval *search) {
    ZVAL_NULL(search);
    if (Z_TYPE_P(given) == IS_STRING && Z_STRLEN_P(given) > 0) ZVAL_COPY(search, given);
    if (Z_TYPE_P(given) != IS_ARRAY) return;
    array_init(search);
    ZEND_HASH_FOREACH_VAL(Z_ARRVAL_P(given), zval * key) {
        ZVAL_DEREF(key);
        if (Z_TYPE_P(key) == IS_STRING) zend_symtable_update(Z_ARRVAL_P(search), Z_STR_P(key), &EG(uninitialized_zval));
    }
    ZEND_HASH_FOREACH_END();
}

static PHP_METHOD(APCUIterator, __construct) {
    zval *search = &EG(uninitialized_zval), none;
    zend_long format = UINT32_MAX, chunk_size = 0, list = LIST_ACTIVE;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "|zlll", &search, &format, &chunk_size, &list) == FAILURE)
        RETURN_THROWS();
    if (!apcu_is_enabled()) return zend_throw_error(NULL, "APC must be enabled to use APCUIterator");
    if (list != LIST_ACTIVE && list != LIST_DELETED)
        return zend_argument_value_error(4, "must be APC_LIST_ACTIVE or APC_LIST_DELETED");
    if (Z_TYPE_P(search) == IS_STRING && Z_STRLEN_P(search) > 0 && !pcre_get_compiled_regex_cache(Z_STR_P(search)))
        return zend_argument_value_error(1, "must be a valid regular expression");
    // A deleted entry is freed at once, so that list is always empty.
    ZVAL_EMPTY_ARRAY(&none);
    struct iterator *iterator = iterator_of(Z_OBJ_P(ZEND_THIS));
    forget_keys(iterator);
    zval_ptr_dtor(&iterator->search);
    make_search(list == LIST_DELETED ? &none : search, &iterator->search);
    iterator->format = format;
    RETURN_NULL();
}

// Defines a method with no parameters, in whose body `iterator` has its keys listed.
#define LISTED_METHOD(name)                                                   \
    static void name##_listed(struct iterator *iterator, zval *return_value); \
    static PHP_METHOD(APCUIterator, name) {                                   \
        ZEND_PARSE_PARAMETERS_NONE();                                         \
        struct iterator *iterator = listed(Z_OBJ_P(ZEND_THIS));               \
        if (iterator) name##_listed(iterator, return_value);                  \
    }                                                                         \
    static void name##_listed(struct iterator *iterator, [[maybe_unused]] zval *return_value)

static PHP_METHOD(APCUIterator, rewind) {
    ZEND_PARSE_PARAMETERS_NONE();
    forget_keys(iterator_of(Z_OBJ_P(ZEND_THIS)));
    if (listed(Z_OBJ_P(ZEND_THIS))) RETURN_NULL();
}

LISTED_METHOD(next) {
    if (current_key(iterator)) seek(iterator, iterator->position + 1);
}

LISTED_METHOD(valid) {
    RETURN_BOOL(current_key(iterator));
}

LISTED_METHOD(key) {
    if (!current_key(iterator)) return zend_throw_error(NULL, "Cannot call key() on invalid iterator");
    RETURN_STR_COPY(current_key(iterator));
}

LISTED_METHOD(current) {
    if (!current_key(iterator)) return zend_throw_error(NULL, "Cannot call current() on invalid iterator");
    const host_cache_entry_t entry = iterator->entry;
    const zend_long numbers[FIELD_COUNT] = {
        [NUM_HITS] = entry.hits,  [MTIME] = entry.modified, [CTIME] = entry.created,
        [ATIME] = entry.accessed, [MEM_SIZE] = entry.size,  [TTL] = entry.lifetime,
    };
    array_init(return_value);
    for (int field = 0; field < FIELD_COUNT; field++) {
        if (!(iterator->format & 1 << field)) continue;
        zval value;
        ZVAL_LONG(&value, numbers[field]);
        if (field == TYPE) ZVAL_STRING(&value, "user");
        if (field == KEY) ZVAL_STR_COPY(&value, current_key(iterator));
        if (field == VALUE && !apcu_peek(current_key(iterator), &value)) ZVAL_NULL(&value);
        add_assoc_zval(return_value, fields[field].name, &value);
    }
}

LISTED_METHOD(getTotalCount) {
    RETURN_LONG(zend_hash_num_elements(iterator->keys));
}

LISTED_METHOD(getTotalHits) {
    RETURN_LONG(iterator->total_hits);
}

LISTED_METHOD(getTotalSize) {
    RETURN_LONG(iterator->total_size);
}

// clang-format off
SIGNATURE(arginfo_mixed, IS_MIXED, false)
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_MASK_EX(arginfo_key, 0, 0, MAY_BE_STRING | MAY_BE_LONG)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_INFO_EX(arginfo_construct, 0, 0, 0)
    ZEND_ARG_INFO_WITH_DEFAULT_VALUE(0, search, "null")
    ZEND_ARG_TYPE_INFO_WITH_DEFAULT_VALUE(0, format, IS_LONG, 0, "APC_ITER_ALL")
    ZEND_ARG_TYPE_INFO_WITH_DEFAULT_VALUE(0, chunk_size, IS_LONG, 0, "0")
    ZEND_ARG_TYPE_INFO_WITH_DEFAULT_VALUE(0, list, IS_LONG, 0, "APC_LIST_ACTIVE")
ZEND_END_ARG_INFO()

#define METHOD(name, signature) ZEND_ME(APCUIterator, name, signature, ZEND_ACC_PUBLIC)
static const zend_function_entry methods[] = {
    METHOD(__construct, arginfo_construct)
    METHOD(rewind, arginfo_void)
    METHOD(next, arginfo_void)
    METHOD(valid, arginfo_bool)
    METHOD(key, arginfo_key)
    METHOD(current, arginfo_mixed)
    METHOD(getTotalHits, arginfo_int)
    METHOD(getTotalSize, arginfo_int)
    METHOD(getTotalCount, arginfo_int)
    ZEND_FE_END
};
// clang-format on

void apcu_iterator_register(int module_number) {
    static zend_object_handlers handlers;
    handlers = std_object_handlers;
    handlers.offset = offsetof(struct iterator, object);
    handlers.free_obj = destroy;
    handlers.clone_obj = NULL;
    zend_class_entry class;
    INIT_CLASS_ENTRY(class, "APCUIterator", methods);
    apcu_iterator_class = zend_register_internal_class_with_flags(&class, NULL, ZEND_ACC_NOT_SERIALIZABLE);
    apcu_iterator_class->create_object = create;
    apcu_iterator_class->default_object_handlers = &handlers;
    zend_class_implements(apcu_iterator_class, 1, zend_ce_iterator);

    REGISTER_LONG_CONSTANT("APC_LIST_ACTIVE", LIST_ACTIVE, CONST_PERSISTENT);
    REGISTER_LONG_CONSTANT("APC_LIST_DELETED", LIST_DELETED, CONST_PERSISTENT);
    for (int field = 0; field < FIELD_COUNT; field++) {
        const char *name = fields[field].constant;
        zend_register_long_constant(name, strlen(name), 1 << field, CONST_PERSISTENT, module_number);
    }
    REGISTER_LONG_CONSTANT("APC_ITER_NONE", 0, CONST_PERSISTENT);
    REGISTER_LONG_CONSTANT("APC_ITER_ALL", UINT32_MAX, CONST_PERSISTENT);
}
