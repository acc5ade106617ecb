#include "extension/marshalling/closures.h"
#include "extension/marshalling/sources.h"
#include <zend_closures.h>
#include <zend_interfaces.h>

// The items of a description.
enum { PATH, CHECKSUM, LINE, PLACE, SCOPE, CALLED_SCOPE, VARIABLES };

static bool uses_this(const zend_op_array *function) {
    for (uint32_t i = 0; i < function->num_dynamic_func_defs; i++) {
        if (uses_this(function->dynamic_func_defs[i])) return true;
    }
    return function->fn_flags & ZEND_ACC_USES_THIS;
}

// Bound variables share a table with the closure's static variables, which are not marshalled.
static void list_bound_variables(const zend_op_array *function, zval *variables) {
    array_init(variables);
    for (const zend_op *opline = function->opcodes; opline < function->opcodes + function->last; opline++) {
        enum { IS_BOUND = ZEND_BIND_IMPLICIT | ZEND_BIND_EXPLICIT };
        if (opline->opcode != ZEND_BIND_STATIC || !(opline->extended_value & IS_BOUND)) continue;
        const HashTable *table = ZEND_MAP_PTR_GET(function->static_variables_ptr);
        Bucket *variable = (Bucket *)((char *)table->arData + (opline->extended_value & ~(IS_BOUND | ZEND_BIND_REF)));
        if (Z_ISUNDEF(variable->val)) continue;
        Z_TRY_ADDREF(variable->val);
        zend_hash_update(Z_ARRVAL_P(variables), variable->key, &variable->val);
    }
}

static void add_class(zval *description, const zend_class_entry *class) {
    add_next_index_str(description, class ? zend_string_copy(class->name) : ZSTR_EMPTY_ALLOC());
}

bool closure_describe(zend_object *closure, zval *description) {
    zend_class_entry *called_scope;
    zend_function *any;
    zend_object *this;
    closure->handlers->get_closure(closure, &called_scope, &any, &this, true);
    if (any->type != ZEND_USER_FUNCTION)
        return THROW(AsyncException, "A built-in function cannot go to another instance");
    const zend_op_array *function = &any->op_array;
    if (this && (function->fn_flags & ZEND_ACC_FAKE_CLOSURE || uses_this(function)))
        return THROW(AsyncException, "A closure that uses $this cannot go to another instance");
    struct origin origin = origin_of(function);
    if (!origin.place) return THROW(AsyncException, "A closure from eval'd code cannot go to another instance");

    zval variables;
    list_bound_variables(function, &variables);
    array_init(description);
    add_next_index_str(description, zend_string_copy(function->filename));
    add_next_index_long(description, origin.checksum);
    add_next_index_long(description, function->line_start);
    add_next_index_long(description, origin.place);
    add_class(description, function->scope);
    add_class(description, called_scope);
    add_next_index_zval(description, &variables);
    return true;
}

static zval *item(const zval *description, int index, uint8_t type) {
    zval *found = Z_TYPE_P(description) == IS_ARRAY ? zend_hash_index_find(Z_ARRVAL_P(description), index) : NULL;
    if (!found || Z_TYPE_P(found) != type) zend_error_noreturn(E_ERROR, "A closure's description cannot be read");
    return found;
}

bool closure_is_outdated(const zval *description) {
    return source_has_changed(Z_STR_P(item(description, PATH, IS_STRING)),
                              Z_LVAL_P(item(description, CHECKSUM, IS_LONG)));
}

// Returns NULL instead of throwing an Error, since the class's parents may need an autoloader that this instance lacks.
static zend_class_entry *find_class(const zval *name) {
    zend_class_entry *class = EG(exception) ? NULL : zend_lookup_class(Z_STR_P(name));
    if (EG(exception) && instanceof_function(EG(exception)->ce, zend_ce_error)) zend_clear_exception();
    return class;
}

bool closure_rebuild(const zval *description, zval *closure) {
    zend_string *path = Z_STR_P(item(description, PATH, IS_STRING));
    struct source *source = source_load(path, Z_LVAL_P(item(description, CHECKSUM, IS_LONG)));
    if (!source) return false;
    zend_function *function = (zend_function *)origins_find(
        source->functions, Z_LVAL_P(item(description, LINE, IS_LONG)), Z_LVAL_P(item(description, PLACE, IS_LONG)));
    if (!function)
        return THROW(AsyncException, "%s compiles differently here, so its closure was not found", ZSTR_VAL(path));

    // If the class is missing, go on without it: most closures in a class never use it.
    zend_class_entry *called_scope = find_class(item(description, CALLED_SCOPE, IS_STRING));
    zend_class_entry *scope = called_scope ? find_class(item(description, SCOPE, IS_STRING)) : NULL;
    if (EG(exception)) return false;
    if (!scope) called_scope = NULL;

    if (function->common.fn_flags & ZEND_ACC_CLOSURE) {
        zend_create_closure(closure, function, scope, called_scope, NULL);
        ZEND_HASH_FOREACH_STR_KEY_VAL(Z_ARRVAL_P(item(description, VARIABLES, IS_ARRAY)), zend_string * name,
                                      zval * value) {
            Z_TRY_ADDREF_P(value);
            zend_closure_bind_var(closure, name, value);
        }
        ZEND_HASH_FOREACH_END();
        return true;
    }
    if (function->common.scope) {
        zend_string *name = function->common.function_name;
        function = scope ? zend_hash_find_ptr_lc(&scope->function_table, name) : NULL;
        if (!function)
            return THROW(AsyncException, "The class of the method %s() cannot be loaded here", ZSTR_VAL(name));
    }
    zend_create_fake_closure(closure, function, scope, called_scope, NULL);
    return true;
}
