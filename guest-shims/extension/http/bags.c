#include "extension/http/bags.h"
#include "extension/http/context.h"
#include <ext/session/php_session.h>

void return_item(const zval *array, zend_string *key, zval *otherwise, zval *return_value) {
    zval *item = Z_TYPE_P(array) == IS_ARRAY ? zend_symtable_find(Z_ARRVAL_P(array), key) : NULL;
    if (item || otherwise) RETURN_COPY_DEREF(item ? item : otherwise);
}

// The wrapped value, which may not be an array. Returns NULL if it has thrown.
static zval *contents(zend_object *bag) {
    if (bag->ce == classes.Attributes) return &record_of(bag)->fields[0];
    if (!is_of_current_request(record_of(bag))) return NULL;
    return Z_ISREF(PS(http_session_vars)) ? Z_REFVAL(PS(http_session_vars)) : &PS(http_session_vars);
}

METHOD(Http_Attributes, get) {
    zend_string *key;
    zval *otherwise = NULL;
    PARSE_ARGS("S|z", &key, &otherwise);
    zval *array = contents(THIS);
    if (array) return_item(array, key, otherwise, return_value);
}

METHOD(Http_Attributes, has) {
    zend_string *key;
    PARSE_ARGS("S", &key);
    zval *array = contents(THIS);
    RETURN_BOOL(array && Z_TYPE_P(array) == IS_ARRAY && zend_symtable_exists(Z_ARRVAL_P(array), key));
}

METHOD(Http_Attributes, all) {
    PARSE_NO_ARGS();
    zval *array = contents(THIS);
    if (array && Z_TYPE_P(array) == IS_ARRAY) RETURN_COPY(array);
    RETURN_EMPTY_ARRAY();
}

// The old value is freed last, since its destructor may use the attributes.
static void change(zval *array, zend_string *key, zval *value) {
    if (Z_ISUNDEF_P(array)) array_init(array);
    SEPARATE_ARRAY(array);
    zval old = {0};
    return_item(array, key, NULL, &old);
    if (value) zval_add_ref(zend_symtable_update(Z_ARRVAL_P(array), key, value));
    if (!value) zend_symtable_del(Z_ARRVAL_P(array), key);
    zval_ptr_dtor(&old);
}

METHOD(Http_Attributes, set) {
    zend_string *key;
    zval *value;
    PARSE_ARGS("Sz", &key, &value);
    change(contents(THIS), key, value);
}

METHOD(Http_Attributes, remove) {
    zend_string *key;
    PARSE_ARGS("S", &key);
    change(contents(THIS), key, NULL);
}

PRIVATE_CONSTRUCTOR(Http_Attributes)
PRIVATE_CONSTRUCTOR(Http_Session)
ALIAS(Http_Session, get, Http_Attributes, get)
ALIAS(Http_Session, has, Http_Attributes, has)
ALIAS(Http_Session, all, Http_Attributes, all)

METHOD(Http_Session, id) {
    PARSE_NO_ARGS();
    if (is_of_current_request(RECORD)) RETURN_STR_COPY(PS(id) ? PS(id) : ZSTR_EMPTY_ALLOC());
}

METHOD(Http_Session, name) {
    PARSE_NO_ARGS();
    if (is_of_current_request(RECORD)) RETURN_STRING(PS(session_name));
}
