#include "snapshot/inline_caches.h"
#include "base/errors.h"
#include <php.h>

// What an instruction's cache holds, word by word.
enum shape {
    SHAPE_NONE,
    SHAPE_FUNCTION, // The function.
    SHAPE_CLASS,    // The class.
    SHAPE_METHOD,   // A class, and its method.
    SHAPE_PROPERTY, // A class, the property's offset, and its `zend_property_info` if it has a type.
};

enum { MAX_WORDS = 3 };

static const size_t bytes_of[] = {
    [SHAPE_FUNCTION] = sizeof(void *),
    [SHAPE_CLASS] = sizeof(void *),
    [SHAPE_METHOD] = 2 * sizeof(void *),
    [SHAPE_PROPERTY] = 3 * sizeof(void *),
};

struct site {
    enum shape shape;
    // The entry's byte offset in the function's run-time cache.
    uint32_t offset;
    // The constant that names the class, if the instruction always uses the same one. Its lowercase form follows it.
    const zval *fixed_class;
};

static struct site site_of(const zend_op *instruction) {
    const zval *first = instruction->op1_type == IS_CONST ? RT_CONSTANT(instruction, instruction->op1) : NULL;
    if (instruction->opcode == ZEND_NEW && first) return (struct site){SHAPE_CLASS, instruction->op2.num, first};
    const zval *second = instruction->op2_type == IS_CONST ? RT_CONSTANT(instruction, instruction->op2) : NULL;
    switch (second && Z_TYPE_P(second) == IS_STRING ? instruction->opcode : ZEND_NOP) {
    case ZEND_INIT_FCALL:
    case ZEND_INIT_FCALL_BY_NAME:
    case ZEND_INIT_NS_FCALL_BY_NAME:
        return (struct site){SHAPE_FUNCTION, instruction->result.num, NULL};
    case ZEND_INSTANCEOF:
        return (struct site){SHAPE_CLASS, instruction->extended_value, second};
    case ZEND_INIT_METHOD_CALL:
        return (struct site){SHAPE_METHOD, instruction->result.num, NULL};
    case ZEND_INIT_STATIC_METHOD_CALL:
        return (struct site){SHAPE_METHOD, instruction->result.num, first};
    case ZEND_ASSIGN_OBJ:
    case ZEND_FETCH_OBJ_FUNC_ARG:
    case ZEND_FETCH_OBJ_IS:
    case ZEND_FETCH_OBJ_R:
    case ZEND_FETCH_OBJ_RW:
    case ZEND_FETCH_OBJ_UNSET:
    case ZEND_FETCH_OBJ_W:
    case ZEND_ISSET_ISEMPTY_PROP_OBJ:
        return (struct site){SHAPE_PROPERTY, instruction->extended_value & ~ZEND_FETCH_OBJ_FLAGS, NULL};
    default:
        return (struct site){SHAPE_NONE, 0, NULL};
    }
}

static zend_function *function_called_by(const zend_op *instruction) {
    const zval *name = RT_CONSTANT(instruction, instruction->op2);
    if (instruction->opcode == ZEND_INIT_FCALL) return zend_hash_find_ptr(EG(function_table), Z_STR_P(name));
    zend_function *function = zend_hash_find_ptr(EG(function_table), Z_STR(name[1]));
    bool falls_back = !function && instruction->opcode == ZEND_INIT_NS_FCALL_BY_NAME;
    return falls_back ? zend_hash_find_ptr(EG(function_table), Z_STR(name[2])) : function;
}

// Accepts only the simple cases of visibility. PHP resolves the others at run time.
static bool is_visible(uint32_t flags, const zend_class_entry *owner, const zend_class_entry *scope) {
    if (owner == scope) return true;
    if (flags & (ZEND_ACC_CHANGED | ZEND_ACC_PRIVATE)) return false;
    return flags & ZEND_ACC_PUBLIC ||
           (scope && (instanceof_function(scope, owner) || instanceof_function(owner, scope)));
}

static bool resolve_method(const zend_class_entry *class, zend_string *lowercase, const zend_class_entry *scope,
                           void **words) {
    zend_function *method = words[1] = zend_hash_find_ptr(&class->function_table, lowercase);
    if (!method || method->common.fn_flags & (ZEND_ACC_ABSTRACT | ZEND_ACC_NEVER_CACHE)) return false;
    return is_visible(method->common.fn_flags, method->common.scope, scope);
}

static bool resolve_property(const zend_class_entry *class, zend_string *name, const zend_class_entry *scope,
                             void **words) {
    zend_property_info *property = zend_hash_find_ptr(&class->properties_info, name);
    if (!property || property->hooks || property->flags & ZEND_ACC_STATIC) return false;
    words[1] = (void *)(uintptr_t)property->offset;
    words[2] = ZEND_TYPE_IS_SET(property->type) ? property : NULL;
    return is_visible(property->flags, property->ce, scope);
}

// Computes the words that PHP would cache if the instruction resolved to the function or the class named `target`.
static bool resolve(const zend_op_array *function, const zend_op *instruction, zend_string *target, void **words) {
    struct site site = site_of(instruction);
    if (site.shape == SHAPE_NONE) return false;
    if (site.shape == SHAPE_FUNCTION) {
        const zend_function *called = words[0] = function_called_by(instruction);
        return called && zend_string_equals(called->common.function_name, target);
    }
    const zend_class_entry *class = words[0] =
        zend_lookup_class_ex(site.fixed_class ? Z_STR_P(site.fixed_class) : target, NULL, ZEND_FETCH_CLASS_NO_AUTOLOAD);
    if (!class || site.shape == SHAPE_CLASS) return class;
    // A class with custom handlers may resolve its members differently.
    if (class->create_object || class->default_object_handlers != &std_object_handlers || class->get_static_method ||
        class->ce_flags & ZEND_ACC_TRAIT) {
        return false;
    }
    const zval *member = RT_CONSTANT(instruction, instruction->op2);
    return site.shape == SHAPE_METHOD ? resolve_method(class, Z_STR(member[1]), function->scope, words)
                                      : resolve_property(class, Z_STR_P(member), function->scope, words);
}

static host_types_bytes_t bytes_of_name(const zend_string *name) {
    return *BYTES(ZSTR_VAL(name), ZSTR_LEN(name));
}

// `classes` is the set of all classes' addresses. An extension's handlers may cache something else in a class's slot.
static void report_function(const zend_op_array *function, const zend_string *key, const HashTable *classes) {
    char *cache = function->type == ZEND_USER_FUNCTION ? (char *)RUN_TIME_CACHE(function) : NULL;
    for (uint32_t i = 0; cache && i < function->last; i++) {
        struct site site = site_of(&function->opcodes[i]);
        void **cached = (void **)(cache + site.offset);
        if (site.shape == SHAPE_NONE || !cached[0]) continue;
        if (site.shape != SHAPE_FUNCTION && !zend_hash_index_exists(classes, (uintptr_t)cached[0])) continue;
        zend_string *target = site.shape == SHAPE_FUNCTION ? ((zend_function *)cached[0])->common.function_name
                                                           : ((zend_class_entry *)cached[0])->name;
        // Skip the entry unless `resolve` reproduces exactly what PHP has cached.
        void *words[MAX_WORDS];
        if (!resolve(function, &function->opcodes[i], target, words)) continue;
        if (memcmp(words, cached, bytes_of[site.shape]) != 0) continue;
        host_scripts_inline_cache_t named = {
            .scope = bytes_of_name(function->scope ? function->scope->name : ZSTR_EMPTY_ALLOC()),
            .function = bytes_of_name(key),
            .instruction = i,
            .target = bytes_of_name(target),
        };
        host_scripts_note_code(
            &(host_scripts_code_t){.tag = HOST_SCRIPTS_CODE_INLINE_CACHE, .val.inline_cache = named});
    }
}

static void report_functions(const HashTable *functions, const zend_class_entry *scope, const HashTable *classes) {
    ZEND_HASH_MAP_FOREACH_STR_KEY_PTR(functions, zend_string * key, zend_function * function) {
        if (function->common.scope == scope) report_function(&function->op_array, key, classes);
    }
    ZEND_HASH_FOREACH_END();
}

void inline_caches_report(void) {
    HashTable classes;
    zend_hash_init(&classes, 0, NULL, NULL, false);
    ZEND_HASH_MAP_FOREACH_PTR(EG(class_table), zend_class_entry * class) {
        if (class->ce_flags & ZEND_ACC_LINKED) zend_hash_index_add_ptr(&classes, (uintptr_t)class, class);
    }
    ZEND_HASH_FOREACH_END();
    report_functions(EG(function_table), NULL, &classes);
    ZEND_HASH_FOREACH_PTR(&classes, zend_class_entry * class) {
        report_functions(&class->function_table, class, &classes);
    }
    ZEND_HASH_FOREACH_END();
    zend_hash_destroy(&classes);
}

static zend_op_array *function_of(const host_scripts_inline_cache_t *cache) {
    const zend_class_entry *scope = NULL;
    if (cache->scope.len > 0) {
        scope = zend_hash_str_find_ptr_lc(EG(class_table), (char *)cache->scope.ptr, cache->scope.len);
        if (!scope || !(scope->ce_flags & ZEND_ACC_LINKED)) return NULL;
    }
    const HashTable *functions = scope ? &scope->function_table : EG(function_table);
    zend_function *function = zend_hash_str_find_ptr(functions, (char *)cache->function.ptr, cache->function.len);
    return function && function->type == ZEND_USER_FUNCTION ? &function->op_array : NULL;
}

void inline_cache_fill(const host_scripts_inline_cache_t *cache) {
    zend_op_array *function = function_of(cache);
    if (!function || cache->instruction >= function->last) return;
    const zend_op *instruction = &function->opcodes[cache->instruction];
    zend_string *target = zend_string_init((char *)cache->target.ptr, cache->target.len, false);
    void *words[MAX_WORDS];
    bool is_resolved = resolve(function, instruction, target, words);
    zend_string_release(target);
    if (!is_resolved) return;

    // PHP assumes that a function which it finds in a cache has its own run-time cache initialised.
    struct site site = site_of(instruction);
    zend_function *called = site.shape == SHAPE_FUNCTION ? words[0] : site.shape == SHAPE_METHOD ? words[1] : NULL;
    if (called && called->type == ZEND_USER_FUNCTION) zend_init_func_run_time_cache(&called->op_array);
    zend_init_func_run_time_cache(function);
    memcpy((char *)RUN_TIME_CACHE(function) + site.offset, words, bytes_of[site.shape]);
}
