#include "worker/connections/claims.h"
#include "worker/connections/clients.h"
#include "worker/connections/transactions.h"
#include <ext/pdo/php_pdo.h>
#include <ext/pdo/php_pdo_driver.h>
#include <syslog.h>
#include <zend_exceptions.h>
#include <zend_extensions.h>
#include <zend_weakrefs.h>

struct waiter {
    struct request *request;
    zend_object *object;
    struct waiter *next;
};

// The requests that are waiting for a claim, in order of arrival.
static struct waiter *waiters;

// The reserved slot in which a wrapped function keeps its original handler.
static int handler_slot;
// The task that has chosen each persistent PDO connection, by its key. This covers a connection that is still being
// made.
static HashTable persistent_claims;
static zend_long socket_timeout;

// Whether `holder` waits, through any number of others, for something that the current request holds.
static bool would_deadlock(const struct request *holder) {
    for (uint32_t steps = request_count_in_flight(); holder && holder != current_request && steps > 0; steps--) {
        const struct waiter *waiter = waiters;
        while (waiter && waiter->request != holder) waiter = waiter->next;
        const uint32_t *claim = waiter ? client_claim(waiter->object) : NULL;
        holder = claim ? request_in_flight(*claim) : NULL;
    }
    return holder == current_request;
}

static uint64_t longest_wait(void) {
    zend_long seconds = socket_timeout > 0 ? socket_timeout : ZEND_LONG_MAX;
    return to_nanoseconds(EG(timeout_seconds) > 0 ? MIN(seconds, EG(timeout_seconds)) : seconds, 0);
}

static void wait_in_queue(zend_object *object) {
    struct waiter me = {current_request, object, NULL}, **place = &waiters;
    while (*place) place = &(*place)->next;
    *place = &me;
    task_sleep(WAIT_CLAIM, longest_wait());
    for (place = &waiters; *place != &me;) place = &(*place)->next;
    *place = me.next;
    // A wake-up looks like an interruption, but is not one. If the time limit has also passed, the host reports it
    // again.
    current_task->interrupted = false;
}

void claims_release(const struct request *request) {
    for (struct waiter *waiter = waiters; waiter; waiter = waiter->next) {
        uint32_t *claim = client_claim(waiter->object);
        if (claim && *claim != request->task->id && request_in_flight(*claim)) continue;
        if (claim) *claim = waiter->request->task->id;
        host_tasks_wake(waiter->request->task->id);
    }
}

static void refuse(const zend_object *object, const char *reason) {
    syslog(LOG_WARNING, "Refused a call on a %s connection: %s", ZSTR_VAL(object->ce->name), reason);
    zend_throw_exception_ex(client_exception(object->ce), 0, "Another request is using this connection, and %s",
                            reason);
}

// Claims the object's connection, waiting for it if necessary. Returns false if it has thrown.
static bool take_claim(zend_object *object) {
    struct request *holder = claim_other_holder(client_claim(object));
    if (holder && (would_deadlock(holder) || !current_task->shares(WAIT_CLAIM))) {
        refuse(object, "waiting for it would never end");
        return false;
    }
    if (holder) wait_in_queue(object);
    uint32_t *claim = client_claim(object);
    if (claim_other_holder(claim)) {
        refuse(object, "it was not free in time");
        return false;
    }
    if (claim) *claim = current_task->id;
    return true;
}

// Whether this call would roll back another request's transaction, on a persistent connection that both can reach.
static bool rolls_back_for_another(const zend_function *function, zend_object *object) {
    return function->common.scope == php_pdo_get_dbh_ce() && php_pdo_dbh_fetch_inner(object)->is_persistent &&
           zend_string_equals_literal(function->common.function_name, "rollBack") &&
           claim_other_holder(client_claim(object));
}

// Returns NULL if the object is not in the table, or if `table` is NULL.
static zval *usage_in(const HashTable *table, const zend_object *object) {
    return table ? zend_hash_index_find(table, zend_object_to_weakref_key(object)) : NULL;
}

static zval *add_weakly(HashTable **table, zend_object *object) {
    if (!*table) *table = zend_new_array(0);
    zval no_usage;
    ZVAL_LONG(&no_usage, 0);
    return zend_weakrefs_hash_add(*table, object, &no_usage);
}

static zend_object *first_in(const HashTable *table) {
    if (!table) return NULL;
    ZEND_HASH_FOREACH_NUM_KEY(table, zend_ulong key) {
        return zend_weakref_key_to_object(key);
    }
    ZEND_HASH_FOREACH_END();
    return NULL;
}

void claims_reset_connections(struct request *request) {
    for (zend_object *object; (object = first_in(request->claimed));) {
        GC_ADDREF(object);
        if (!transactions_reset(object, Z_LVAL_P(usage_in(request->claimed, object)))) {
            add_weakly(&request->unusable, object);
        }
        zend_weakrefs_hash_del(request->claimed, object);
        OBJ_RELEASE(object);
    }
}

bool claims_any_unusable(const struct request *request) {
    return first_in(request->unusable);
}

static void free_weak_table(HashTable **table) {
    for (zend_object *object; (object = first_in(*table));) zend_weakrefs_hash_del(*table, object);
    if (*table) zend_array_destroy(*table);
    *table = NULL;
}

void claims_forget(struct request *request) {
    free_weak_table(&request->claimed);
    free_weak_table(&request->unusable);
}

// A pool of curl handles passes each from one request to the next, so a claim on one lasts only for the call.
static void call_with_curl(zif_handler handler, zend_object *object, INTERNAL_FUNCTION_PARAMETERS) {
    uint32_t before = *client_claim(object);
    if (claim_other_holder(&before)) return refuse(object, "curl cannot share it");
    *client_claim(object) = current_task->id;
    handler(execute_data, return_value);
    *client_claim(object) = before;
}

static ZEND_NAMED_FUNCTION(guarded_call) {
    zif_handler handler = (zif_handler)EX(func)->internal_function.reserved[handler_slot];
    struct request *request = responsible_request();
    zend_object *object = request ? client_of_call(execute_data) : NULL;
    if (!object) return handler(execute_data, return_value);
    if (client_of(object->ce) == CLIENT_CURL) return call_with_curl(handler, object, execute_data, return_value);

    if (rolls_back_for_another(EX(func), object)) RETURN_FALSE;
    // Nothing else holds pgsql's default connection, which another request may close while this one waits.
    GC_ADDREF(object);
    bool has_claim = take_claim(object);
    bool is_abandoned = GC_REFCOUNT(object) == 1;
    OBJ_RELEASE(object);
    if (!has_claim) RETURN_THROWS();
    if (is_abandoned) return handler(execute_data, return_value);

    object = client_owner(object);
    zval *usage = usage_in(request->claimed, object);
    bool is_first = !usage;
    if (is_first) usage = add_weakly(&request->claimed, object);
    Z_LVAL_P(usage) |= transactions_observe(object, execute_data, Z_LVAL_P(usage), is_first) | USAGE_IN_CALL;
    handler(execute_data, return_value);
    usage = usage_in(request->claimed, object);
    if (usage) Z_LVAL_P(usage) &= ~USAGE_IN_CALL;
}

// Persistent connections are a pool: a request gets the first under this key that no other request is using.
static void choose_persistent_key(char **key) {
    for (int place = 0; current_request; place++) {
        zend_string *candidate = place == 0 ? zend_strpprintf(0, "%s", *key) : zend_strpprintf(0, "%s#%d", *key, place);
        zval *chooser = zend_hash_find(&persistent_claims, candidate), mine;
        zend_resource *listed = zend_hash_find_ptr(&EG(persistent_list), candidate);
        uint32_t *claim = listed && listed->ptr ? &((pdo_dbh_t *)listed->ptr)->claim : NULL;
        bool is_free =
            !claim_other_holder(claim) && !claim_other_holder(chooser ? (uint32_t *)&Z_LVAL_P(chooser) : NULL);
        if (is_free) {
            ZVAL_LONG(&mine, current_task->id);
            zend_hash_str_update(&persistent_claims, ZSTR_VAL(candidate), ZSTR_LEN(candidate), &mine);
            if (claim) *claim = current_task->id;
            efree(*key);
            *key = estrdup(ZSTR_VAL(candidate));
        }
        zend_string_release(candidate);
        if (is_free) return;
    }
}

static void guard(zend_internal_function *function) {
    // A destructor needs no claim, since no other request can still refer to its object.
    if (zend_string_equals_literal(function->function_name, "__destruct") || function->handler == guarded_call) return;
    function->reserved[handler_slot] = (void *)function->handler;
    function->handler = guarded_call;
}

void claims_install(void) {
    clients_install();
    handler_slot = zend_get_resource_handle("kraal");
    socket_timeout = INI_INT("default_socket_timeout");
    zend_hash_init(&persistent_claims, 8, NULL, NULL, true);
    pdo_choose_persistent_key = choose_persistent_key;

    ZEND_HASH_MAP_FOREACH_PTR(CG(class_table), zend_class_entry * class) {
        if (client_of(class) == CLIENT_NONE) continue;
        ZEND_HASH_MAP_FOREACH_PTR(&class->function_table, zend_internal_function * method) {
            guard(method);
        }
        ZEND_HASH_FOREACH_END();
    }
    ZEND_HASH_FOREACH_END();
    ZEND_HASH_MAP_FOREACH_PTR(CG(function_table), zend_internal_function * function) {
        const char *module = function->module ? function->module->name : "";
        static const char *const clients[] = {"curl", "ldap", "mysqli", "pgsql"};
        for (size_t i = 0; i < sizeof clients / sizeof *clients; i++) {
            if (strcmp(module, clients[i]) == 0) guard(function);
        }
    }
    ZEND_HASH_FOREACH_END();
}
