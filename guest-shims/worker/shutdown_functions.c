#include "worker/shutdown_functions.h"

// Moves the functions of the class `scope`, or all if that is NULL, to the end of `to`.
static void move(HashTable *from, HashTable **to, const zend_class_entry *scope) {
    if (!from) return;
    dtor_func_t free_entry = from->pDestructor;
    from->pDestructor = NULL;
    ZEND_HASH_FOREACH_KEY_PTR(from, zend_ulong index, zend_string * name, php_shutdown_function_entry * entry) {
        const zend_function *function = entry->fci_cache.function_handler;
        if (scope && (!function || function->common.scope != scope)) continue;
        if (!*to) zend_hash_init(*to = emalloc(sizeof **to), 0, NULL, free_entry, false);
        zend_hash_next_index_insert_ptr(*to, entry);
        name ? zend_hash_del(from, name) : zend_hash_index_del(from, index);
    }
    ZEND_HASH_FOREACH_END();
    from->pDestructor = free_entry;
}

void shutdown_functions_take_from_script(void) {
    HashTable *all = NULL;
    move(globals_of_script()->fresh.shutdown_functions, &all, NULL);
    move(BG(user_shutdown_function_names), &all, NULL);
    php_free_shutdown_functions();
    BG(user_shutdown_function_names) = all;
}

void shutdown_functions_keep_error_reporters(void) {
    struct globals *script = globals_of_script();
    zval *handler = &EG(user_error_handler);
    bool is_new = !Z_ISUNDEF_P(handler) && !zend_is_identical(handler, &script->inherited.error_handler);
    zend_fcall_info_cache callable;
    if (!is_new || !zend_is_callable_ex(handler, NULL, IS_CALLABLE_SUPPRESS_DEPRECATIONS, NULL, &callable, NULL))
        return;
    const zend_class_entry *scope = callable.function_handler->common.scope;
    zend_release_fcall_info_cache(&callable);
    if (scope) move(BG(user_shutdown_function_names), &script->fresh.shutdown_functions, scope);
}
