#include "extension/shared/local_pool.h"
#include "extension/callback.h"
#include "extension/marshalling/closures.h"
#include "worker/request.h"
#include <zend_closures.h>
#include <zend_interfaces.h>

// The fields of a local pool. The idle resources are keyed by their time of release, oldest first.
enum { FACTORY, DESTROY, IDLE };

// The local pools, by the id of the host's pool.
static HashTable *local_pools;

// The script is ending, so a resource is destroyed as soon as it is idle.
static bool is_closing;

// Why resources are destroyed, as the step that tells the host. All but `EXPIRY` destroy every idle resource.
enum cause {
    EXPIRY = HOST_SHARED_SLOT_STEP_EXPIRE,
    EVICTION = HOST_SHARED_SLOT_STEP_EVICT,
    SHUTDOWN = HOST_SHARED_SLOT_STEP_SHUT_DOWN,
};

static bool use_slot(host_shared_id_t pool, host_shared_slot_step_t step, host_shared_usage_t *usage) {
    return host_shared_use_slot(pool, step, usage, &(host_shared_fault_t){0});
}

void local_pool_discard(host_shared_id_t pool) {
    use_slot(pool, HOST_SHARED_SLOT_STEP_DISCARD, &(host_shared_usage_t){0});
}

static struct record *find(host_shared_id_t pool) {
    zval *local = local_pools ? zend_hash_index_find(local_pools, pool) : NULL;
    return local ? record_of(Z_OBJ_P(local)) : NULL;
}

static bool call(zval *closure, zval *result, uint32_t count, zval *arguments) {
    struct callback callback;
    zend_fcall_info_init(closure, 0, CALLBACK(callback), NULL, NULL);
    return callback_call(&callback, result, count, arguments);
}

// When the oldest or the newest of the idle resources was released; 0 if there is none.
static zend_ulong idle_since(struct record *local, bool newest) {
    HashPosition position;
    zend_ulong since = 0;
    (newest ? zend_hash_internal_pointer_end_ex : zend_hash_internal_pointer_reset_ex)(Z_ARRVAL(local->fields[IDLE]),
                                                                                       &position);
    zend_hash_get_current_key_ex(Z_ARRVAL(local->fields[IDLE]), &(zend_string *){0}, &since, &position);
    return since;
}

static void take_idle(struct record *local, zend_ulong since, zval *resource) {
    ZVAL_COPY(resource, zend_hash_index_find(Z_ARRVAL(local->fields[IDLE]), since));
    zend_hash_index_del(Z_ARRVAL(local->fields[IDLE]), since);
}

// Destroys the idle resources that have expired, or whose slots other instances have taken. Depending on `cause`,
// destroys the rest too. Returns how many it has destroyed.
static zend_long trim(host_shared_id_t pool, enum cause cause) {
    zend_long count = 0;
    // Look the pool up again each time: `$destroy` may wait, and another request may trim it meanwhile.
    for (struct record *local; !EG(exception) && (local = find(pool)); count++) {
        host_shared_usage_t usage = {0};
        bool lives = use_slot(pool, HOST_SHARED_SLOT_STEP_LOOK, &usage);
        zend_ulong since = idle_since(local, false);
        if (!since && !lives) zend_hash_index_del(local_pools, pool);
        if (!since) break;
        if (zend_array_count(Z_ARRVAL(local->fields[IDLE])) <= usage.own_idle) {
            if (cause == EXPIRY && (local->number == 0 || zend_hrtime() < since + local->number)) break;
            use_slot(pool, cause, &usage);
        }
        zval resource, result = {0};
        take_idle(local, since, &resource);
        if (!Z_ISNULL(local->fields[DESTROY])) call(&local->fields[DESTROY], &result, 1, &resource);
        zval_ptr_dtor(&result);
        zval_ptr_dtor(&resource);
    }
    return count;
}

zend_long local_pool_evict(host_shared_id_t pool) {
    return trim(pool, EVICTION);
}

static void trim_each(enum cause cause) {
    if (!local_pools) return;
    HashTable *pools = zend_array_dup(local_pools);
    ZEND_HASH_FOREACH_NUM_KEY(pools, host_shared_id_t pool) {
        trim(pool, cause);
    }
    ZEND_HASH_FOREACH_END();
    zend_array_destroy(pools);
}

void local_pools_trim(void) {
    trim_each(settings.worker.val.is_snapshot ? SHUTDOWN : EXPIRY);
}

static void destroy_all_idle(void) {
    zend_try {
        trim_each(SHUTDOWN);
    }
    zend_end_try();
}

// PHP calls this as the script ends. The pools go first, so that `$destroy` gets resources that are still intact.
void __real_zend_call_destructors(void);

void __wrap_zend_call_destructors(void) {
    is_closing = true;
    if (local_pools) destroy_all_idle();
    __real_zend_call_destructors();
}

void local_pools_close(void) {
    if (local_pools) destroy_all_idle();
    local_pools = NULL;
    is_closing = false;
}

// Takes ownership of the two closures.
static struct record *add(host_shared_id_t pool, zval closures[2], uint64_t idle_nanoseconds) {
    if (!local_pools) zend_hash_real_init_mixed(local_pools = zend_new_array(0));
    zval object;
    struct record *local = record_new(&object, classes.Stats, idle_nanoseconds);
    memcpy(local->fields, closures, 2 * sizeof *closures);
    array_init(&local->fields[IDLE]);
    // Another request may have added one while this loaded the closures' classes.
    if (!zend_hash_index_add(local_pools, pool, &object)) zval_ptr_dtor(&object);
    return find(pool);
}

// Writes the definition from which other instances build their local pools: the idle timeout, and a description of each
// closure. If a closure cannot be marshalled, writes the reason instead.
static void write_definition(struct writer *writer, zval closures[2], uint64_t idle_nanoseconds) {
    zval definition, description;
    array_init(&definition);
    add_next_index_long(&definition, idle_nanoseconds);
    for (int i = 0; i < 2 && !Z_ISNULL(closures[i]) && closure_describe(Z_OBJ(closures[i]), &description); i++)
        add_next_index_zval(&definition, &description);
    if (EG(exception) || !write_value(writer, &definition)) {
        writer_free(writer);
        zend_object *reason = EG(exception);
        write_value(writer,
                    zend_read_property_ex(reason->ce, reason, ZSTR_KNOWN(ZEND_STR_MESSAGE), true, &description));
        zend_clear_exception();
    }
    zval_ptr_dtor(&definition);
}

bool local_pool_create(zend_object *pool, zval *factory, zval *destroy, uint64_t max_size, uint64_t idle_nanoseconds) {
    zval closures[2];
    zend_call_method_with_1_params(NULL, zend_ce_closure, NULL, "fromcallable", &closures[FACTORY], factory);
    ZVAL_NULL(&closures[DESTROY]);
    if (destroy)
        zend_call_method_with_1_params(NULL, zend_ce_closure, NULL, "fromcallable", &closures[DESTROY], destroy);
    struct writer writer = writer_for_shared_state();
    if (!EG(exception)) write_definition(&writer, closures, idle_nanoseconds);
    host_shared_value_t *definition = writer.data.s ? writer_stage(&writer) : NULL;
    bool is_made = definition && shared_create(pool, (host_shared_design_t){HOST_SHARED_DESIGN_POOL,
                                                                            {.pool = {max_size, *definition}}});
    writer_free(&writer);
    if (is_made) add(record_of(pool)->number, closures, idle_nanoseconds);
    for (int i = 0; i < 2 && !is_made; i++) zval_ptr_dtor(&closures[i]);
    return is_made;
}

// Returns NULL if it has thrown.
static struct record *build_from_definition(host_shared_id_t pool) {
    host_shared_option_bytes_t given;
    if (!SHARED(host_shared_peek(pool, &given, &error))) return NULL;
    zval definition, closures[2];
    take_value(&given.val, &definition);
    if (Z_TYPE(definition) == IS_STRING)
        THROW(SharedException, "The pool works only in the script that has made it. %s", Z_STRVAL(definition));
    for (int i = 0; i < 2; i++) {
        zval *description = EG(exception) ? NULL : zend_hash_index_find(Z_ARRVAL(definition), 1 + i);
        ZVAL_NULL(&closures[i]);
        if (description) closure_rebuild(description, &closures[i]);
    }
    struct record *local =
        EG(exception) ? NULL : add(pool, closures, Z_LVAL_P(zend_hash_index_find(Z_ARRVAL(definition), 0)));
    if (!local) zval_ptr_dtor(&closures[FACTORY]);
    zval_ptr_dtor(&definition);
    return local;
}

bool local_pool_is_outdated(host_shared_id_t pool) {
    host_shared_option_bytes_t given;
    if (find(pool) || !host_shared_peek(pool, &given, &(host_shared_fault_t){0})) return false;
    zval definition;
    take_value(&given.val, &definition);
    bool is_outdated = false;
    for (uint32_t i = 1; Z_TYPE(definition) == IS_ARRAY && i < zend_array_count(Z_ARRVAL(definition)); i++)
        is_outdated |= closure_is_outdated(zend_hash_index_find(Z_ARRVAL(definition), i));
    zval_ptr_dtor(&definition);
    return is_outdated;
}

bool local_pool_acquire(host_shared_id_t pool, bool is_reused, zval *resource) {
    struct record *local = find(pool);
    if (!local && !(local = build_from_definition(pool))) return false;
    zend_ulong since = is_reused ? idle_since(local, true) : 0;
    if (since && (local->number == 0 || zend_hrtime() < since + local->number)) {
        take_idle(local, since, resource);
        return true;
    }
    trim(pool, EXPIRY);
    if (EG(exception) || !call(&local->fields[FACTORY], resource, 0, NULL)) return false;
    if (Z_TYPE_P(resource) == IS_OBJECT) return true;
    THROW(TypeException, "A pool's factory must return an object, not %s", zend_zval_value_name(resource));
    zval_ptr_dtor(resource);
    return false;
}

void local_pool_release(host_shared_id_t pool, zval *resource) {
    struct record *local = find(pool);
    // The script has ended, and the resource is freed with its heap.
    if (!local) return local_pool_discard(pool);
    zend_ulong now = zend_hrtime(), newest = idle_since(local, true);
    zend_hash_index_add_new(Z_ARRVAL(local->fields[IDLE]), MAX(now, newest + 1), resource);
    use_slot(pool, HOST_SHARED_SLOT_STEP_RELEASE, &(host_shared_usage_t){0});
    if (is_closing) trim(pool, SHUTDOWN);
}
