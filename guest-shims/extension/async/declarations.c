#include "extension/async/declarations.h"
#include "extension/classes.h"
#include "extension/marshalling/sources.h"
#include <zend_vm.h>

bool declarations_have_clashed;

static typeof(zend_autoload) autoload_inner;
static typeof(zend_compile_file) compile_file_inner;

// The opline that would declare each class, by lowercase name. The class is declared when it is first autoloaded.
static HashTable undeclared_classes;

// The scripts whose declarations are available, by path. An entry is removed when a task includes the script.
static HashTable unincluded_scripts;

// The class that an opline declares, or NULL unless that is a top-level class.
static zend_class_entry *top_class(const zend_op *opline) {
    if (opline->opcode != ZEND_DECLARE_CLASS) return NULL;
    zend_class_entry *class = zend_hash_find_ptr(EG(class_table), Z_STR_P(RT_CONSTANT(opline, opline->op1) + 1));
    return class && class->ce_flags & ZEND_ACC_TOP_LEVEL ? class : NULL;
}

#define EACH_OPLINE(opline, script) \
    for (zend_op *opline = (script)->opcodes; opline < (script)->opcodes + (script)->last; opline++)

static zend_string *taken_name(struct source *source) {
    ZEND_HASH_MAP_FOREACH_STR_KEY(&source->named_functions, zend_string * name) {
        if (zend_hash_exists(EG(function_table), name)) return name;
    }
    ZEND_HASH_FOREACH_END();
    EACH_OPLINE(opline, source->script) {
        zend_string *name = top_class(opline) ? Z_STR_P(RT_CONSTANT(opline, opline->op1)) : NULL;
        if (name && (zend_hash_exists(EG(class_table), name) || zend_hash_exists(&undeclared_classes, name)))
            return name;
    }
    return NULL;
}

static bool admit(struct source *source) {
    // A task has already included the file, which has declared everything in it.
    if (zend_hash_exists(&EG(included_files), source->path)) return true;
    zend_string *name = taken_name(source);
    declarations_have_clashed |= name != NULL;
    if (name) return THROW(AsyncException, "%s declares %s, which is taken", ZSTR_VAL(source->path), ZSTR_VAL(name));
    zend_hash_copy(EG(function_table), &source->named_functions, NULL);
    EACH_OPLINE(opline, source->script) {
        if (top_class(opline))
            zend_hash_add_ptr(&undeclared_classes, Z_STR_P(RT_CONSTANT(opline, opline->op1)), opline);
    }
    zend_hash_update_ptr(&unincluded_scripts, source->path, source->script);
    return true;
}

static zend_class_entry *autoload(zend_string *name, zend_string *lower_name) {
    zend_op *opline = zend_hash_find_ptr(&undeclared_classes, lower_name);
    zend_class_entry *class = opline ? top_class(opline) : NULL;
    if (!class) return autoload_inner(name, lower_name);
    // Load the traits first, because PHP's own error for a missing trait is fatal.
    for (uint32_t i = 0; i < class->num_traits; i++) {
        zend_class_name *trait = &class->trait_names[i];
        if (!zend_fetch_class_by_name(trait->name, trait->lc_name, ZEND_FETCH_CLASS_TRAIT | ZEND_FETCH_CLASS_EXCEPTION))
            return NULL;
    }
    zend_string *parent = opline->op2_type == IS_CONST ? Z_STR_P(RT_CONSTANT(opline, opline->op2)) : NULL;
    if (do_bind_class(RT_CONSTANT(opline, opline->op1), parent) != SUCCESS) return NULL;
    MAKE_NOP(opline);
    zend_vm_set_opcode_handler(opline);
    return zend_hash_find_ptr(EG(class_table), lower_name);
}

// Reuses the compiled script when a task includes such a file. Compiling it again would declare its names twice.
static zend_op_array *compile_unless_loaded(zend_file_handle *file, int type) {
    zend_string *path = file->opened_path ? zend_string_copy(file->opened_path) : zend_resolve_path(file->filename);
    zend_op_array *script = path ? zend_hash_find_ptr(&unincluded_scripts, path) : NULL;
    if (script) {
        zend_hash_add_empty_element(&EG(included_files), path);
        zend_hash_del(&unincluded_scripts, path);
        ++*script->refcount;
    }
    if (path) zend_string_release(path);
    return script ? memcpy(emalloc(sizeof *script), script, sizeof *script) : compile_file_inner(file, type);
}

void declarations_install(void) {
    zend_hash_init(&undeclared_classes, 0, NULL, NULL, false);
    zend_hash_init(&unincluded_scripts, 0, NULL, NULL, false);
    source_on_compiled = admit;
    autoload_inner = zend_autoload;
    zend_autoload = autoload;
    compile_file_inner = zend_compile_file;
    zend_compile_file = compile_unless_loaded;
}
