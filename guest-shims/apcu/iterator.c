#include "apcu/iterator.h"
#include "apcu/cache.h"
#include "base/arginfo.h"
#include <ext/pcre/php_pcre.h>
#include <zend_interfaces.h>

enum { WITH_VALUE = 1 << 2 };

zend_class_entry *apcu_iterator_class;

// The iterator's private properties.
#define KEYS(object) OBJ_PROP_NUM(object, 0)
#define ENTRIES(object) OBJ_PROP_NUM(object, 1)
#define POSITION(object) Z_LVAL_P(OBJ_PROP_NUM(object, 2))
#define FORMAT(object) Z_LVAL_P(OBJ_PROP_NUM(object, 3))
#define SELF Z_OBJ_P(ZEND_THIS)

struct search {
    zend_object *iterator;
    zend_string *pattern;
    HashTable *keys;
};

static bool matches(const struct search *search, zval *key) {
    if (search->keys) {
        ZEND_HASH_FOREACH_VAL(search->keys, zval * wanted) {
            if (fast_is_identical_function(key, wanted)) return true;
        }
        ZEND_HASH_FOREACH_END();
    }
    pcre_cache_entry *pattern = search->pattern ? pcre_get_compiled_regex_cache(search->pattern) : NULL;
    if (!pattern) return !search->keys && !search->pattern;
    zval count;
    php_pcre_match_impl(pattern, Z_STR_P(key), &count, NULL, false, 0, 0);
    return zend_is_true(&count);
}

static bool keep_if_matching(const host_cache_entry_t *entry, void *context) {
    struct search *search = context;
    zval key, fields;
    ZVAL_STRINGL(&key, (char *)entry->key.ptr, entry->key.len);
    if (matches(search, &key)) {
        add_next_index_zval(KEYS(search->iterator), &key);
        apcu_describe(entry, "key", &fields);
        add_next_index_zval(ENTRIES(search->iterator), &fields);
    } else {
        zval_ptr_dtor(&key);
    }
    return true;
}

static PHP_METHOD(APCUIterator, __construct) {
    struct search search = {.iterator = SELF};
    zend_long format = -1, chunk_size, list;
    ZEND_PARSE_PARAMETERS_START(0, 4)
    Z_PARAM_OPTIONAL
    Z_PARAM_ARRAY_HT_OR_STR_OR_NULL(search.keys, search.pattern)
    Z_PARAM_LONG(format)
    Z_PARAM_LONG(chunk_size)
    Z_PARAM_LONG(list)
    ZEND_PARSE_PARAMETERS_END();
    if (search.pattern && ZSTR_LEN(search.pattern) == 0) search.pattern = NULL;
    FORMAT(SELF) = format;
    SEPARATE_ARRAY(KEYS(SELF));
    SEPARATE_ARRAY(ENTRIES(SELF));
    apcu_walk("", 0, keep_if_matching, &search);
    RETURN_NULL();
}

HashTable *apcu_iterator_keys(zend_object *iterator) {
    return Z_ARRVAL_P(KEYS(iterator));
}

static zval *current_of(zend_object *iterator, zval *list) {
    return zend_hash_index_find(Z_ARRVAL_P(list), POSITION(iterator));
}

static PHP_METHOD(APCUIterator, rewind) {
    ZEND_PARSE_PARAMETERS_NONE();
    POSITION(SELF) = 0;
    RETURN_NULL();
}

static PHP_METHOD(APCUIterator, next) {
    ZEND_PARSE_PARAMETERS_NONE();
    POSITION(SELF)++;
    RETURN_NULL();
}

static PHP_METHOD(APCUIterator, valid) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_BOOL(current_of(SELF, KEYS(SELF)));
}

static PHP_METHOD(APCUIterator, key) {
    ZEND_PARSE_PARAMETERS_NONE();
    zval *key = current_of(SELF, KEYS(SELF));
    if (key) RETURN_COPY(key);
}

static PHP_METHOD(APCUIterator, current) {
    ZEND_PARSE_PARAMETERS_NONE();
    zval *key = current_of(SELF, KEYS(SELF)), value;
    if (!key) return;
    RETVAL_ARR(zend_array_dup(Z_ARRVAL_P(current_of(SELF, ENTRIES(SELF)))));
    ZVAL_NULL(&value);
    if (!(FORMAT(SELF) & WITH_VALUE)) return;
    apcu_fetch(Z_STRVAL_P(key), Z_STRLEN_P(key), &value);
    add_assoc_zval(return_value, "value", &value);
}

static void add_up(INTERNAL_FUNCTION_PARAMETERS, const char *field) {
    ZEND_PARSE_PARAMETERS_NONE();
    RETVAL_LONG(0);
    ZEND_HASH_FOREACH_VAL(Z_ARRVAL_P(ENTRIES(SELF)), zval * entry) {
        Z_LVAL_P(return_value) += field ? Z_LVAL_P(zend_hash_str_find(Z_ARRVAL_P(entry), field, strlen(field))) : 1;
    }
    ZEND_HASH_FOREACH_END();
}

static PHP_METHOD(APCUIterator, getTotalCount) {
    add_up(INTERNAL_FUNCTION_PARAM_PASSTHRU, NULL);
}

static PHP_METHOD(APCUIterator, getTotalHits) {
    add_up(INTERNAL_FUNCTION_PARAM_PASSTHRU, "num_hits");
}

static PHP_METHOD(APCUIterator, getTotalSize) {
    add_up(INTERNAL_FUNCTION_PARAM_PASSTHRU, "mem_size");
}

// clang-format off
SIGNATURE(arginfo_mixed, IS_MIXED, false)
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
    METHOD(key, arginfo_mixed)
    METHOD(current, arginfo_mixed)
    METHOD(getTotalCount, arginfo_int)
    METHOD(getTotalHits, arginfo_int)
    METHOD(getTotalSize, arginfo_int)
    ZEND_FE_END
};
// clang-format on

void apcu_iterator_register(int module_number) {
    zend_class_entry class;
    INIT_CLASS_ENTRY(class, "APCUIterator", methods);
    apcu_iterator_class = zend_register_internal_class_with_flags(&class, NULL, ZEND_ACC_NOT_SERIALIZABLE);
    zend_class_implements(apcu_iterator_class, 1, zend_ce_iterator);
    zval none;
    ZVAL_EMPTY_ARRAY(&none);
    zend_declare_property(apcu_iterator_class, ZEND_STRL("keys"), &none, ZEND_ACC_PRIVATE);
    zend_declare_property(apcu_iterator_class, ZEND_STRL("entries"), &none, ZEND_ACC_PRIVATE);
    zend_declare_property_long(apcu_iterator_class, ZEND_STRL("position"), 0, ZEND_ACC_PRIVATE);
    zend_declare_property_long(apcu_iterator_class, ZEND_STRL("format"), 0, ZEND_ACC_PRIVATE);

    static const char *const flags[] = {"APC_ITER_TYPE",     "APC_ITER_KEY",      "APC_ITER_VALUE", "APC_ITER_NUM_HITS",
                                        "APC_ITER_MTIME",    "APC_ITER_CTIME",    "APC_ITER_DTIME", "APC_ITER_ATIME",
                                        "APC_ITER_REFCOUNT", "APC_ITER_MEM_SIZE", "APC_ITER_TTL"};
    for (size_t bit = 0; bit < sizeof flags / sizeof *flags; bit++) {
        zend_register_long_constant(flags[bit], strlen(flags[bit]), 1 << bit, CONST_PERSISTENT, module_number);
    }
    REGISTER_LONG_CONSTANT("APC_ITER_NONE", 0, CONST_PERSISTENT);
    REGISTER_LONG_CONSTANT("APC_ITER_ALL", UINT32_MAX, CONST_PERSISTENT);
    REGISTER_LONG_CONSTANT("APC_LIST_ACTIVE", 1, CONST_PERSISTENT);
}
