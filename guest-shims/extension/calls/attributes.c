#include "extension/calls/attributes.h"
#include "base/settings.h"
#include "extension/calls/decorators.h"
#include <zend_attributes.h>

// The attribute's class, or NULL if the attribute has no effect in the current request.
static zend_class_entry *class_of(const zend_attribute *attribute) {
    if (attribute->offset != 0) return NULL;
    bool is_in_use = zend_string_starts_with_literal(attribute->lcname, "oxphp\\profile\\")
                         ? calls->profile == PROFILE_RECORDING
                         : settings.instruments.has_apm && zend_string_equals_ci(attribute->name, classes.Trace->name);
    return is_in_use ? zend_hash_find_ptr(CG(class_table), attribute->lcname) : decorators_find(attribute->lcname);
}

// Returns false if it has thrown. The constructor may suspend its Fiber, and resume in another request.
static bool get_object(const zend_function *function, HashTable *list, zend_attribute *attribute,
                       zend_class_entry *class, zval *object) {
    zend_string *target = get_function_or_method_name(function),
                *key = zend_string_concat2((char *)&attribute, sizeof attribute, ZSTR_VAL(target), ZSTR_LEN(target));
    zval *known = zend_hash_find(&calls->attributes, key);
    if (known) {
        ZVAL_COPY(object, known);
    } else if (zend_get_attribute_object(object, class, attribute, function->common.scope,
                                         function->op_array.filename) == SUCCESS &&
               calls_watch()) {
        Z_ADDREF_P(zend_hash_update(&calls->attributes, key, object));
        if (zend_hash_index_add_ptr(&calls->attribute_lists, (uintptr_t)list, list)) GC_TRY_ADDREF(list);
    }
    zend_string_release(target);
    zend_string_release(key);
    return !EG(exception);
}

static void add_objects(const zend_function *function, HashTable *list, HashTable **objects) {
    if (!list) return;
    ZEND_HASH_FOREACH_PTR(list, zend_attribute * attribute) {
        zend_class_entry *class = EG(exception) || !calls_are_watched ? NULL : class_of(attribute);
        zval object;
        if (!class || !get_object(function, list, attribute, class, &object)) continue;
        if (!*objects) *objects = zend_new_array(0);
        zend_hash_next_index_insert(*objects, &object);
    }
    ZEND_HASH_FOREACH_END();
}

static HashTable *class_attributes(const zend_function *function) {
    bool is_closure = (function->common.fn_flags & (ZEND_ACC_CLOSURE | ZEND_ACC_FAKE_CLOSURE)) == ZEND_ACC_CLOSURE;
    return function->common.scope && !is_closure ? function->common.scope->attributes : NULL;
}

HashTable *attributes_of(const zend_function *function) {
    HashTable *objects = NULL;
    add_objects(function, class_attributes(function), &objects);
    add_objects(function, function->common.attributes, &objects);
    if (!objects || !EG(exception)) return objects;
    zend_array_destroy(objects);
    return NULL;
}

bool attributes_exclude(const zend_function *function) {
#define HAS(list, name) zend_get_attribute_str(list, ZEND_STRL("oxphp\\profile\\" name))
    HashTable *own = function->common.attributes;
    return function_has_attributes(function) &&
           (HAS(own, "exclude") || (HAS(class_attributes(function), "exclude") && !HAS(own, "profile")));
}

zend_string *attribute_text_or_target(zval *property, const zend_function *function) {
    return Z_TYPE_P(property) == IS_STRING ? zend_string_copy(Z_STR_P(property))
                                           : get_function_or_method_name(function);
}

// Each constructor sets the properties of its class, in their order.
static void set_properties(zend_object *object, zval *values) {
    ZEND_HASH_MAP_FOREACH_STR_KEY(&object->ce->properties_info, zend_string * name) {
        if (!EG(exception)) zend_update_property_ex(object->ce, object, name, values++);
    }
    ZEND_HASH_FOREACH_END();
}

METHOD(Apm_Trace, __construct) {
    zend_string *text = NULL;
    PARSE_ARGS("|S!", &text);
    zval value;
    ZVAL_NULL(&value);
    if (text) ZVAL_STR(&value, text);
    set_properties(THIS, &value);
}

ALIAS(Profile_Mark, __construct, Apm_Trace, __construct)

METHOD(Profile_Tag, __construct) {
    zend_string *key, *text;
    PARSE_ARGS("SS", &key, &text);
    zval values[2];
    ZVAL_STR(&values[0], key);
    ZVAL_STR(&values[1], text);
    set_properties(THIS, values);
}

METHOD(Profile_Sample, __construct) {
    zval rate;
    ZVAL_DOUBLE(&rate, 0);
    PARSE_ARGS("d", &Z_DVAL(rate));
    set_properties(THIS, &rate);
}

METHOD(Profile_SlowThreshold, __construct) {
    zval threshold;
    ZVAL_LONG(&threshold, 0);
    PARSE_ARGS("l", &Z_LVAL(threshold));
    set_properties(THIS, &threshold);
}

ALIAS(Profile_MemoryThreshold, __construct, Profile_SlowThreshold, __construct)
