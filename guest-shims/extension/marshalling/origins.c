#include "extension/marshalling/origins.h"
#include <zend_extensions.h>
#include <zlib.h>

static typeof(zend_compile_file) compile_file_inner;

// The reserved slots in which a function keeps its origin.
static int checksum_slot, place_slot;

struct origin origin_of(const zend_op_array *function) {
    return (struct origin){(uintptr_t)function->reserved[checksum_slot], (uintptr_t)function->reserved[place_slot]};
}

uint32_t origins_checksum(const char *text, size_t length) {
    return crc32(0, (const Bytef *)text, length);
}

zend_op_array *origins_find(const HashTable *functions, uint32_t line, uint32_t place) {
    zval *on_line = zend_hash_index_find(functions, line);
    zend_op_array *function = on_line ? zend_hash_index_find_ptr(Z_ARRVAL_P(on_line), place & UINT16_MAX) : NULL;
    return function && origin_of(function).place == place ? function : NULL;
}

// Skips the functions of other files, which an error handler may have compiled meanwhile.
static void list_function(HashTable *functions, const zend_op_array *script, zend_op_array *function) {
    if (function->type != ZEND_USER_FUNCTION || !zend_string_equals(function->filename, script->filename)) return;
    if (function != script) {
        zval *on_line = zend_hash_index_lookup(functions, function->line_start);
        if (Z_ISNULL_P(on_line)) array_init(on_line);
        zend_hash_next_index_insert_ptr(Z_ARRVAL_P(on_line), function);
    }
    for (uint32_t i = 0; i < function->num_dynamic_func_defs; i++)
        list_function(functions, script, function->dynamic_func_defs[i]);
}

static void list_class(HashTable *functions, const zend_op_array *script, zend_class_entry *class) {
    ZEND_HASH_MAP_FOREACH_PTR(&class->function_table, zend_op_array * method) {
        if (method->scope == class) list_function(functions, script, method);
    }
    ZEND_HASH_FOREACH_END();
    ZEND_HASH_MAP_FOREACH_PTR(&class->properties_info, zend_property_info * property) {
        for (int i = 0; property->hooks && i < ZEND_PROPERTY_HOOK_COUNT; i++) {
            zend_function *hook = property->hooks[i];
            if (hook && hook->common.scope == class) list_function(functions, script, &hook->op_array);
        }
    }
    ZEND_HASH_FOREACH_END();
}

static void mark(HashTable *on_line, uintptr_t checksum) {
    uint32_t count = zend_hash_num_elements(on_line);
    ZEND_HASH_FOREACH_NUM_KEY_PTR(on_line, uintptr_t index, zend_op_array *function) {
        function->reserved[checksum_slot] = (void *)checksum;
        function->reserved[place_slot] = (void *)(count > UINT16_MAX ? 0 : count << 16 | index);
    }
    ZEND_HASH_FOREACH_END();
}

zend_op_array *origins_compile(zend_file_handle *file, int type, HashTable *functions) {
    uint32_t first_function = CG(function_table)->nNumUsed, first_class = CG(class_table)->nNumUsed;
    zend_op_array *script = compile_file_inner(file, type);
    if (!script || !file->buf) return script;
    list_function(functions, script, script);
    ZEND_HASH_MAP_FOREACH_PTR_FROM(CG(function_table), zend_op_array * function, first_function) {
        list_function(functions, script, function);
    }
    ZEND_HASH_FOREACH_END();
    ZEND_HASH_MAP_FOREACH_PTR_FROM(CG(class_table), zend_class_entry * class, first_class) {
        list_class(functions, script, class);
    }
    ZEND_HASH_FOREACH_END();
    uint32_t checksum = zend_hash_num_elements(functions) > 0 ? origins_checksum(file->buf, file->len) : 0;
    ZEND_HASH_FOREACH_VAL(functions, zval * on_line) {
        mark(Z_ARRVAL_P(on_line), checksum);
    }
    ZEND_HASH_FOREACH_END();
    return script;
}

static zend_op_array *compile_and_mark(zend_file_handle *file, int type) {
    HashTable *functions = zend_new_array(0);
    zend_op_array *script = origins_compile(file, type, functions);
    zend_array_destroy(functions);
    return script;
}

void origins_install(void) {
    checksum_slot = zend_get_resource_handle("oxphp_sapi");
    place_slot = zend_get_resource_handle("oxphp_sapi");
    compile_file_inner = zend_compile_file;
    zend_compile_file = compile_and_mark;
}
