#include "extension/marshalling/sources.h"
#include "extension/classes.h"
#include <Optimizer/zend_optimizer.h>
#include <ext/opcache/ZendAccelerator.h>
#include <php_main.h>

bool (*source_on_compiled)(struct source *source);

// The compiled files, by checksum and path. They are freed only with PHP's heap.
static HashTable *sources;

static bool has_checksum(zend_file_handle *file, uint32_t checksum) {
    char *text;
    size_t length;
    return zend_stream_fixup(file, &text, &length) == SUCCESS && origins_checksum(text, length) == checksum;
}

bool source_has_changed(zend_string *path, uint32_t checksum) {
    if (VCWD_ACCESS(ZSTR_VAL(path), R_OK) != 0) return !strstr(ZSTR_VAL(path), "://");
    zend_file_handle file;
    zend_stream_init_filename_ex(&file, path);
    bool is_same = has_checksum(&file, checksum);
    zend_destroy_file_handle(&file);
    return !is_same;
}

// The compiler declares a file's functions, so it is given a temporary table that has only the built-in ones.
static void compile_without_declaring(struct source *source, zend_file_handle *file) {
    HashTable table, *declared = CG(function_table);
    zend_hash_init(&table, EG(persistent_functions_count), NULL, NULL, false);
    ZEND_HASH_MAP_FOREACH_STR_KEY_PTR(declared, zend_string * name, zend_function * function) {
        if (function->type == ZEND_INTERNAL_FUNCTION) zend_hash_add_new_ptr(&table, name, function);
    }
    ZEND_HASH_FOREACH_END();
    uint32_t options = CG(compiler_options);
    bool skipped_shebang = CG(skip_shebang), has_failed = false;
    // An error handler must not run, since it would see the temporary table.
    int handled_errors = EG(user_error_handler_error_reporting);
    EG(user_error_handler_error_reporting) = 0;
    CG(compiler_options) |= ZEND_COMPILE_WITHOUT_EXECUTION | ZEND_COMPILE_IGNORE_USER_FUNCTIONS;
    CG(function_table) = &table;
    CG(skip_shebang) = true;
    zend_try {
        source->script = origins_compile(file, ZEND_REQUIRE, source->functions);
    }
    zend_catch {
        has_failed = true;
    }
    zend_end_try();
    CG(skip_shebang) = skipped_shebang;
    CG(function_table) = declared;
    CG(compiler_options) = options;
    EG(user_error_handler_error_reporting) = handled_errors;
    if (has_failed) zend_bailout();
    ZEND_HASH_MAP_FOREACH_STR_KEY_PTR(&table, zend_string * name, zend_function * function) {
        if (function->type == ZEND_USER_FUNCTION) zend_hash_add_new_ptr(&source->named_functions, name, function);
    }
    ZEND_HASH_FOREACH_END();
    zend_hash_destroy(&table);
}

// Runs opcache's optimiser, which has not seen this copy of the file. Without it a loop takes half as long again. The
// optimiser handles a function together with those nested in it, so the first pass marks those as done. Methods are
// skipped, since inheritance may have copied them.
static void optimise(struct source *source) {
    HashTable done;
    zend_hash_init(&done, 8, NULL, NULL, false);
    zend_script alone = {.filename = source->path};
    zend_hash_init(&alone.function_table, 0, NULL, NULL, false);
    zend_hash_init(&alone.class_table, 0, NULL, NULL, false);
    for (int pass = 0; pass < 2; pass++) {
        ZEND_HASH_FOREACH_VAL(source->functions, zval * on_line) {
            ZEND_HASH_FOREACH_PTR(Z_ARRVAL_P(on_line), zend_op_array * function) {
                if (!function->function_name || (function->scope && !(function->fn_flags & ZEND_ACC_CLOSURE))) continue;
                for (uint32_t i = 0; pass == 0 && i < function->num_dynamic_func_defs; i++)
                    zend_hash_index_add_empty_element(&done, (uintptr_t)function->dynamic_func_defs[i]);
                if (pass == 0 || !zend_hash_index_add_empty_element(&done, (uintptr_t)function)) continue;
                alone.main_op_array = *function;
                zend_optimize_script(&alone, ZCG(accel_directives).optimization_level, 0);
                *function = alone.main_op_array;
            }
            ZEND_HASH_FOREACH_END();
        }
        ZEND_HASH_FOREACH_END();
    }
    zend_hash_destroy(&done);
}

static struct source *compile(zend_string *path, uint32_t checksum) {
    zend_file_handle file;
    zend_stream_init_filename_ex(&file, path);
    struct source *source = NULL;
    if (has_checksum(&file, checksum)) {
        source = ecalloc(1, sizeof *source);
        source->path = zend_string_copy(path);
        source->functions = zend_new_array(0);
        zend_hash_init(&source->named_functions, 0, NULL, NULL, false);
        compile_without_declaring(source, &file);
        if (source->script && ZCG(accelerator_enabled)) optimise(source);
    } else {
        THROW(AsyncException, "The closure's file has changed since it was loaded, or cannot be read: %s",
              ZSTR_VAL(path));
    }
    zend_destroy_file_handle(&file);
    return source && source->script && (!source_on_compiled || source_on_compiled(source)) ? source : NULL;
}

struct source *source_load(zend_string *path, uint32_t checksum) {
    if (!sources) sources = zend_new_array(0);
    zend_string *key = zend_string_concat2((char *)&checksum, sizeof checksum, ZSTR_VAL(path), ZSTR_LEN(path));
    struct source *source = zend_hash_find_ptr(sources, key);
    if (!source && (source = compile(path, checksum))) zend_hash_update_ptr(sources, key, source);
    zend_string_release(key);
    return source;
}

void sources_forget(void) {
    sources = NULL;
}
