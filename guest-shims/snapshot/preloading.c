#include "snapshot/preloading.h"
#include "base/errors.h"
#include "snapshot/inline_caches.h"
#include <php.h>

#include <ctype.h>
#include <ext/pcre/php_pcre.h>
#include <zend_exceptions.h>

static typeof(zend_compile_file) compile_file_inner;
static typeof(zend_compile_string) compile_string_inner;
static typeof(zend_autoload) autoload_inner;

// Counts the times that loading code has had a side effect. In a snapshot, all requests would share that effect's
// result.
static uint32_t effects;

// Sets of lowercase names: the classes that the boot declared, and in order those autoloaded without side effects.
static HashTable boot_classes, autoloaded;
static bool is_warm_up;

// Libraries call these above a class, to name the classes that it needs or to choose between two declarations.
static const char *const declaring_functions[] = {
    "class_alias",     "class_exists",     "enum_exists",  "extension_loaded",
    "function_exists", "interface_exists", "trait_exists",
};

static bool only_loads(const zend_string *function) {
    const char *separator = zend_memrchr(ZSTR_VAL(function), '\\', ZSTR_LEN(function));
    const char *name = separator ? separator + 1 : ZSTR_VAL(function);
    for (size_t i = 0; i < sizeof declaring_functions / sizeof *declaring_functions; i++) {
        if (strcasecmp(name, declaring_functions[i]) == 0) return true;
    }
    return false;
}

// Whether a top-level instruction has no side effect. An include passes, because the included file is examined too.
static bool only_declares(const zend_op *instruction) {
    switch (instruction->opcode) {
    case ZEND_INIT_FCALL:
    case ZEND_INIT_FCALL_BY_NAME:
    case ZEND_INIT_NS_FCALL_BY_NAME:
        return only_loads(Z_STR_P(RT_CONSTANT(instruction, instruction->op2)));
    case ZEND_FRAMELESS_ICALL_1:
    case ZEND_FRAMELESS_ICALL_2:
        return only_loads(ZEND_FLF_FUNC(instruction)->common.function_name);
    case ZEND_BOOL:
    case ZEND_BOOL_NOT:
    case ZEND_DECLARE_CLASS:
    case ZEND_DECLARE_CLASS_DELAYED:
    case ZEND_DECLARE_FUNCTION:
    case ZEND_DO_FCALL:
    case ZEND_DO_FCALL_BY_NAME:
    case ZEND_DO_ICALL:
    case ZEND_FREE:
    case ZEND_INCLUDE_OR_EVAL:
    case ZEND_JMP:
    case ZEND_JMPNZ:
    case ZEND_JMPNZ_EX:
    case ZEND_JMPZ:
    case ZEND_JMPZ_EX:
    case ZEND_JMP_FRAMELESS:
    case ZEND_NOP:
    case ZEND_QM_ASSIGN:
    case ZEND_RETURN:
    case ZEND_SEND_VAL:
    case ZEND_SEND_VAL_EX:
        return instruction->op1_type != IS_CV;
    default:
        return false;
    }
}

static zend_op_array *compile_and_examine(zend_file_handle *file, int type) {
    zend_op_array *script = compile_file_inner(file, type);
    for (uint32_t i = 0; script && i < script->last; i++) effects += !only_declares(&script->opcodes[i]);
    return script;
}

static zend_op_array *compile_for_eval(zend_string *source, const char *name, zend_compile_position position) {
    effects++;
    return compile_string_inner(source, name, position);
}

// Some autoloaders call a method of each class that they load, or set its static properties.
static bool has_been_used(zend_class_entry *class) {
    if (class->default_static_members_count > 0 && ZEND_MAP_PTR(class->static_members_table) &&
        CE_STATIC_MEMBERS(class)) {
        return true;
    }
    ZEND_HASH_MAP_FOREACH_PTR(&class->function_table, zend_function * method) {
        bool is_own = method->type == ZEND_USER_FUNCTION && method->common.scope == class;
        if (is_own && RUN_TIME_CACHE(&method->op_array)) return true;
    }
    ZEND_HASH_FOREACH_END();
    return false;
}

static zend_class_entry *autoload(zend_string *name, zend_string *lowercase) {
    uint32_t effects_before = effects;
    zend_class_entry *class = autoload_inner(name, lowercase);
    if (!class) return NULL;
    bool is_alias = !zend_string_equals_ci(class->name, name);
    effects += is_alias || class->type != ZEND_USER_CLASS || has_been_used(class);
    if (is_warm_up && effects == effects_before) zend_hash_add_empty_element(&autoloaded, lowercase);
    return class;
}

static void swap_hooks(bool are_ours) {
    if (are_ours) {
        compile_file_inner = zend_compile_file;
        compile_string_inner = zend_compile_string;
        autoload_inner = zend_autoload;
    }
    zend_compile_file = are_ours ? compile_and_examine : compile_file_inner;
    zend_compile_string = are_ours ? compile_for_eval : compile_string_inner;
    zend_autoload = are_ours ? autoload : autoload_inner;
}

static zend_string *string_of(host_types_bytes_t bytes) {
    return zend_string_init((char *)bytes.ptr, bytes.len, false);
}

// Returns false if loading the class has a side effect or finds another file. A class that the boot's autoloaders do
// not know is not a failure: the request loads it.
static bool load_class(const host_scripts_loaded_class_t *code) {
    uint32_t effects_before = effects;
    zend_string *name = string_of(code->name);
    const zend_class_entry *class = zend_lookup_class(name);
    zend_string_release(name);
    bool has_thrown = EG(exception);
    zend_clear_exception();
    if (has_thrown || effects != effects_before) return false;
    return !class || (class->type == ZEND_USER_CLASS &&
                      zend_string_equals_cstr(class->info.user.filename, (char *)code->file.ptr, code->file.len));
}

// Evaluates a class's constants and default values, compiles a pattern or fills an inline cache. Failures are ignored,
// since the request then does the work itself.
static void finish(const host_scripts_code_t *code) {
    if (code->tag == HOST_SCRIPTS_CODE_INLINE_CACHE) return inline_cache_fill(&code->val.inline_cache);
    bool is_pattern = code->tag == HOST_SCRIPTS_CODE_PATTERN;
    zend_string *name = string_of(is_pattern ? code->val.pattern : code->val.autoloaded.name);
    if (is_pattern) {
        pcre_get_compiled_regex_cache(name);
    } else {
        zend_class_entry *class = zend_lookup_class(name);
        if (class) zend_update_class_constants(class);
    }
    zend_string_release(name);
    zend_clear_exception();
}

static void preload(const host_scripts_list_code_t *all) {
    swap_hooks(true);
    for (uint32_t i = 0; i < all->len; i++) {
        const host_scripts_code_t *code = &all->ptr[i];
        if (code->tag == HOST_SCRIPTS_CODE_AUTOLOADED && !load_class(&code->val.autoloaded)) {
            host_scripts_preloading_failed(i);
        }
    }
    swap_hooks(false);

    // From here on no application code may run, so turn off its autoloaders and its error handler.
    int reporting = EG(error_reporting), handling = EG(user_error_handler_error_reporting);
    EG(error_reporting) = EG(user_error_handler_error_reporting) = 0;
    zend_autoload = NULL;
    for (uint32_t i = 0; i < all->len; i++) finish(&all->ptr[i]);
    zend_autoload = autoload_inner;
    EG(error_reporting) = reporting;
    EG(user_error_handler_error_reporting) = handling;
}

// The warm-up's boot may load more than later boots do, as when it builds a cache. So it is watched from its start.
void preloading_watch(void) {
    is_warm_up = host_scripts_is_warm_up();
    if (!is_warm_up) return;
    zend_hash_init(&autoloaded, 0, NULL, NULL, false);
    swap_hooks(true);
}

void preloading_end_boot(void) {
    if (is_warm_up) {
        zend_hash_init(&boot_classes, 0, NULL, NULL, false);
        zend_hash_copy(&boot_classes, EG(class_table), NULL);
        return;
    }
    host_scripts_list_code_t all;
    host_scripts_code_to_preload(&all);
    preload(&all);
    host_scripts_list_code_free(&all);
}

// Whether the class and all its parents, interfaces and traits come from the boot or autoload without side effects.
static bool is_available(zend_string *name) {
    zend_string *lowercase = zend_string_tolower(name);
    bool is_boot_class = zend_hash_exists(&boot_classes, lowercase);
    const zend_class_entry *class =
        zend_hash_exists(&autoloaded, lowercase) ? zend_hash_find_ptr(EG(class_table), lowercase) : NULL;
    zend_string_release(lowercase);
    if (is_boot_class) return true;
    if (!class || !(class->ce_flags & ZEND_ACC_LINKED)) return false;
    bool are_dependencies_available = !class->parent || is_available(class->parent->name);
    for (uint32_t i = 0; i < class->num_interfaces; i++) {
        are_dependencies_available = are_dependencies_available && is_available(class->interfaces[i]->name);
    }
    for (uint32_t i = 0; i < class->num_traits; i++) {
        are_dependencies_available = are_dependencies_available && is_available(class->trait_names[i].name);
    }
    return are_dependencies_available;
}

static host_types_bytes_t bytes_of(const zend_string *text) {
    return *BYTES(ZSTR_VAL(text), ZSTR_LEN(text));
}

void preloading_report(void) {
    if (!is_warm_up) return;
    ZEND_HASH_MAP_FOREACH_STR_KEY(&autoloaded, zend_string * name) {
        const zend_class_entry *class = zend_hash_find_ptr(EG(class_table), name);
        if (!class || !(class->ce_flags & ZEND_ACC_LINKED) || !is_available(name)) continue;
        host_scripts_loaded_class_t loaded = {bytes_of(class->name), bytes_of(class->info.user.filename)};
        host_scripts_note_code(&(host_scripts_code_t){.tag = HOST_SCRIPTS_CODE_AUTOLOADED, .val.autoloaded = loaded});
    }
    ZEND_HASH_FOREACH_END();
    ZEND_HASH_MAP_FOREACH_STR_KEY(&PCRE_G(pcre_cache), zend_string * key) {
        // The key of a pattern that was compiled for a locale begins with the locale's name.
        if (isalnum((unsigned char)ZSTR_VAL(key)[0]) || ZSTR_LEN(key) > MAX_TRANSFER) continue;
        host_scripts_note_code(&(host_scripts_code_t){.tag = HOST_SCRIPTS_CODE_PATTERN, .val.pattern = bytes_of(key)});
    }
    ZEND_HASH_FOREACH_END();
    inline_caches_report();
}
