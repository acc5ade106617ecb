#include "apcu/reports.h"
#include "apcu/cache.h"

// Values are copied out of the cache, so no entry has references, or waits to be deleted.
static void list_entry(const host_cache_entry_t *entry, void *list) {
    zval fields;
    array_init(&fields);
    add_assoc_stringl(&fields, "info", (char *)entry->key.ptr, entry->key.len);
    add_assoc_long(&fields, "ttl", entry->lifetime);
    add_assoc_double(&fields, "num_hits", entry->hits);
    add_assoc_long(&fields, "mtime", entry->modified);
    add_assoc_long(&fields, "creation_time", entry->created);
    add_assoc_long(&fields, "deletion_time", 0);
    add_assoc_long(&fields, "access_time", entry->accessed);
    add_assoc_long(&fields, "ref_count", 0);
    add_assoc_long(&fields, "mem_size", entry->size);
    add_next_index_zval(list, &fields);
}

static bool require_enabled(void) {
    if (!apcu_is_enabled()) php_error_docref(NULL, E_WARNING, "APCu is off: see apc.enabled and apc.enable_cli");
    return apcu_is_enabled();
}

// The cache is not a hash table, so it is described as having one slot.
PHP_FUNCTION(apcu_cache_info) {
    bool is_limited = false;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "|b", &is_limited) == FAILURE) RETURN_THROWS();
    if (!require_enabled()) RETURN_FALSE;
    host_cache_totals_t totals = apcu_measure();
    array_init(return_value);
    add_assoc_long(return_value, "num_slots", 1);
    add_assoc_long(return_value, "ttl", INI_INT("apc.ttl"));
    add_assoc_double(return_value, "num_hits", totals.hits);
    add_assoc_double(return_value, "num_misses", totals.misses);
    add_assoc_double(return_value, "num_inserts", totals.inserts);
    add_assoc_long(return_value, "num_entries", totals.entries);
    add_assoc_double(return_value, "expunges", totals.expunges);
    add_assoc_long(return_value, "start_time", totals.started);
    add_assoc_double(return_value, "mem_size", totals.size);
    add_assoc_string(return_value, "memory_type", "server");
    if (is_limited) return;
    zval list, slots;
    array_init(&list);
    apcu_walk(list_entry, &list);
    add_assoc_zval(return_value, "cache_list", &list);
    add_assoc_array(return_value, "deleted_list", zend_new_array(0));
    array_init(&slots);
    if (totals.entries > 0) add_next_index_long(&slots, totals.entries);
    add_assoc_zval(return_value, "slot_distribution", &slots);
}

// The cache does not fragment, so its free space is one block.
PHP_FUNCTION(apcu_sma_info) {
    bool is_limited = false;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "|b", &is_limited) == FAILURE) RETURN_THROWS();
    if (!require_enabled()) RETURN_FALSE;
    host_cache_totals_t totals = apcu_measure();
    uint64_t available = totals.capacity - MIN(totals.size, totals.capacity);
    array_init(return_value);
    add_assoc_long(return_value, "num_seg", 1);
    add_assoc_double(return_value, "seg_size", totals.capacity);
    add_assoc_double(return_value, "avail_mem", available);
    if (is_limited) return;
    zval block, blocks, segments;
    array_init(&block);
    add_assoc_long(&block, "size", available);
    add_assoc_long(&block, "offset", totals.size);
    array_init(&blocks);
    add_next_index_zval(&blocks, &block);
    array_init(&segments);
    add_next_index_zval(&segments, &blocks);
    add_assoc_zval(return_value, "block_lists", &segments);
}

PHP_FUNCTION(apcu_key_info) {
    zend_string *key;
    host_cache_entry_t entry;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "S", &key) == FAILURE) RETURN_THROWS();
    if (!apcu_describe(key, &entry)) RETURN_NULL();
    array_init(return_value);
    add_assoc_long(return_value, "hits", entry.hits);
    add_assoc_long(return_value, "access_time", entry.accessed);
    add_assoc_long(return_value, "mtime", entry.modified);
    add_assoc_long(return_value, "creation_time", entry.created);
    add_assoc_long(return_value, "deletion_time", 0);
    add_assoc_long(return_value, "ttl", entry.lifetime);
    add_assoc_long(return_value, "refs", 0);
}
