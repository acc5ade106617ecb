#include "worker/globals/ini.h"

// Uses the deactivation stage, at which handlers neither validate nor warn. The value has been accepted before.
static void call_on_modify(zend_ini_entry *entry, zend_string *value) {
    // The host holds each request's timer, and the handler would restart it.
    if (!entry->on_modify || zend_string_equals_literal(entry->name, "max_execution_time")) return;
    entry->on_modify(entry, value, entry->mh_arg1, entry->mh_arg2, entry->mh_arg3, ZEND_INI_STAGE_DEACTIVATE);
}

static void mark_unmodified(zend_ini_entry *entry) {
    entry->modifiable = entry->orig_modifiable;
    entry->modified = false;
    entry->orig_value = NULL;
}

void ini_suspend(struct ini_changes *changes, HashTable *modified) {
    if (!modified) return;
    zend_string **value = changes->values = safe_pemalloc(zend_hash_num_elements(modified), sizeof *value, 1, true);
    ZEND_HASH_MAP_FOREACH_PTR(modified, zend_ini_entry * entry) {
        // PHP also lists an unchanged entry, after `@` or a change that was refused.
        *value = entry->value == entry->orig_value ? NULL : entry->value;
        // Keep a raised memory limit, since the suspended request's data stays in the worker's one heap.
        if (*value && !zend_string_equals_literal(entry->name, "memory_limit"))
            call_on_modify(entry, entry->orig_value);
        entry->value = entry->orig_value;
        mark_unmodified(entry);
        value++;
    }
    ZEND_HASH_FOREACH_END();
}

void ini_resume(struct ini_changes *changes, HashTable *modified) {
    if (!modified) return;
    zend_string **value = changes->values;
    ZEND_HASH_MAP_FOREACH_PTR(modified, zend_ini_entry * entry) {
        entry->orig_value = entry->value;
        entry->orig_modifiable = entry->modifiable;
        entry->modified = true;
        if (*value) {
            call_on_modify(entry, *value);
            entry->value = *value;
        }
        value++;
    }
    ZEND_HASH_FOREACH_END();
    free(changes->values);
}

void ini_keep(void) {
    if (!EG(modified_ini_directives)) return;
    ZEND_HASH_MAP_FOREACH_PTR(EG(modified_ini_directives), zend_ini_entry * entry) {
        if (entry->orig_value && entry->orig_value != entry->value) zend_string_release(entry->orig_value);
        mark_unmodified(entry);
    }
    ZEND_HASH_FOREACH_END();
    zend_hash_destroy(EG(modified_ini_directives));
    FREE_HASHTABLE(EG(modified_ini_directives));
    EG(modified_ini_directives) = NULL;
}
