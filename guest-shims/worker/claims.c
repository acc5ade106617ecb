#include "worker/claims.h"
#include <ext/mysqlnd/mysqlnd_ext_plugin.h>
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

// In order of arrival.
static struct waiter *waiters;

static zend_class_entry *pdo_statement_class, *redis_class, *redis_cluster_class, *redis_exception_class;
static unsigned mysqlnd_slot;
// Where a guarded function keeps its own handler.
static int handler_slot;
// phpredis has no room for a claim. These are by object, and go with it.
static HashTable redis_claims;
// By key: who has chosen a persistent PDO connection, which may still be connecting.
static HashTable persistent_claims;
static zend_long socket_timeout;

static uint32_t *mysqlnd_claim(MYSQLND_CONN_DATA *connection) {
    return connection ? (uint32_t *)mysqlnd_plugin_get_plugin_connection_data_data(connection, mysqlnd_slot) : NULL;
}

static uint32_t *mysqli_claim(zend_object *object) {
    MYSQLI_RESOURCE *resource = php_mysqli_fetch_object(object)->ptr;
    if (!resource || !resource->ptr) return NULL;
    if (instanceof_function(object->ce, mysqli_link_class_entry)) {
        MYSQLND *link = ((MY_MYSQL *)resource->ptr)->mysql;
        return link ? mysqlnd_claim(link->data) : NULL;
    }
    if (instanceof_function(object->ce, mysqli_stmt_class_entry)) {
        MYSQLND_STMT *statement = ((MY_STMT *)resource->ptr)->stmt;
        return statement && statement->data ? mysqlnd_claim(statement->data->conn) : NULL;
    }
    MYSQLND_RES *result = resource->ptr;
    return result->unbuf ? mysqlnd_claim(result->conn) : NULL;
}

static uint32_t *redis_claim(zend_object *object) {
    zval *claim = zend_hash_index_find(&redis_claims, zend_object_to_weakref_key(object)), none;
    ZVAL_LONG(&none, 0);
    return (uint32_t *)&Z_LVAL_P(claim ? claim : zend_weakrefs_hash_add(&redis_claims, object, &none));
}

static bool is_pdo(const zend_class_entry *class) {
    return instanceof_function(class, php_pdo_get_dbh_ce()) || instanceof_function(class, pdo_statement_class);
}

static bool is_mysqli(const zend_class_entry *class) {
    return instanceof_function(class, mysqli_link_class_entry) || instanceof_function(class, mysqli_stmt_class_entry) ||
           instanceof_function(class, mysqli_result_class_entry);
}

static bool is_redis(const zend_class_entry *class) {
    return instanceof_function(class, redis_class) || instanceof_function(class, redis_cluster_class);
}

// NULL if the object has no connection. Ask again after any wait: it may have been closed or replaced.
static uint32_t *claim_of(zend_object *object) {
    if (is_pdo(object->ce)) {
        bool is_statement = instanceof_function(object->ce, pdo_statement_class);
        pdo_dbh_t *connection = is_statement ? php_pdo_stmt_fetch_object(object)->dbh : php_pdo_dbh_fetch_inner(object);
        return connection ? &connection->claim : NULL;
    }
    return is_mysqli(object->ce) ? mysqli_claim(object) : is_redis(object->ce) ? redis_claim(object) : NULL;
}

// Whoever holds a claim, unless that is nobody or the current request.
static struct request *other_holder(const uint32_t *claim) {
    return claim && *claim != current_task->id ? request_in_flight(*claim) : NULL;
}

// Whether `holder` waits, through any number of others, for something that the current request holds.
static bool would_deadlock(const struct request *holder) {
    for (uint32_t steps = request_count_in_flight(); holder && holder != current_request && steps > 0; steps--) {
        const struct waiter *waiter = waiters;
        while (waiter && waiter->request != holder) waiter = waiter->next;
        const uint32_t *claim = waiter ? claim_of(waiter->object) : NULL;
        holder = claim ? request_in_flight(*claim) : NULL;
    }
    return holder == current_request;
}

static uint64_t longest_wait(void) {
    zend_long seconds = socket_timeout > 0 ? socket_timeout : ZEND_LONG_MAX;
    return to_nanoseconds(EG(timeout_seconds) > 0 ? MIN(seconds, EG(timeout_seconds)) : seconds, 0);
}

static void wait_in_line(zend_object *object) {
    struct waiter me = {current_request, object, NULL}, **place = &waiters;
    while (*place) place = &(*place)->next;
    *place = &me;
    task_sleep(WAIT_LOCK, longest_wait());
    for (place = &waiters; *place != &me;) place = &(*place)->next;
    *place = me.next;
    // Being woken is no interruption. If the time is up too, the host says so when PHP next asks.
    current_task->interrupted = false;
}

void claims_release(const struct request *request) {
    for (struct waiter *waiter = waiters; waiter; waiter = waiter->next) {
        uint32_t *claim = claim_of(waiter->object);
        if (claim && *claim != request->task->id && request_in_flight(*claim)) continue;
        if (claim) *claim = waiter->request->task->id;
        host_tasks_wake(waiter->request->task->id);
    }
}

static void refuse(const zend_object *object, const char *reason) {
    zend_class_entry *class = is_pdo(object->ce)      ? php_pdo_get_exception()
                              : is_mysqli(object->ce) ? mysqli_exception_class_entry
                                                      : redis_exception_class;
    syslog(LOG_WARNING, "Refused a call on a %s connection: %s", ZSTR_VAL(object->ce->name), reason);
    zend_throw_exception_ex(class, 0, "Another request is using this connection, and %s", reason);
}

// False if it has thrown.
static bool take_claim(zend_object *object) {
    struct request *holder = other_holder(claim_of(object));
    if (holder && (would_deadlock(holder) || !current_task->shares(WAIT_LOCK))) {
        refuse(object, "waiting for it would never end");
        return false;
    }
    if (holder) wait_in_line(object);
    uint32_t *claim = claim_of(object);
    if (other_holder(claim)) {
        refuse(object, "it was not free in time");
        return false;
    }
    if (claim) *claim = current_task->id;
    return true;
}

// The transaction on a persistent connection that another request holds is not this one's to roll back.
static bool rolls_back_for_another(const zend_function *function, zend_object *object) {
    return function->common.scope == php_pdo_get_dbh_ce() && php_pdo_dbh_fetch_inner(object)->is_persistent &&
           zend_string_equals_literal(function->common.function_name, "rollBack") && other_holder(claim_of(object));
}

static ZEND_NAMED_FUNCTION(guarded_call) {
    // mysqli's functions take the object first.
    zval *subject = EX(func)->common.scope ? &EX(This) : ZEND_NUM_ARGS() > 0 ? ZEND_CALL_ARG(execute_data, 1) : NULL;
    if (current_request && subject && Z_TYPE_P(subject) == IS_OBJECT) {
        if (rolls_back_for_another(EX(func), Z_OBJ_P(subject))) RETURN_FALSE;
        if (!take_claim(Z_OBJ_P(subject))) RETURN_THROWS();
    }
    ((zif_handler)EX(func)->internal_function.reserved[handler_slot])(execute_data, return_value);
}

// Persistent connections are a pool: a request gets the first under this key that no other request is using.
static void choose_persistent_key(char **key) {
    for (int place = 0; current_request; place++) {
        zend_string *candidate = place == 0 ? zend_strpprintf(0, "%s", *key) : zend_strpprintf(0, "%s#%d", *key, place);
        zval *chooser = zend_hash_find(&persistent_claims, candidate), mine;
        zend_resource *listed = zend_hash_find_ptr(&EG(persistent_list), candidate);
        uint32_t *claim = listed && listed->ptr ? &((pdo_dbh_t *)listed->ptr)->claim : NULL;
        bool is_free = !other_holder(claim) && !other_holder(chooser ? (uint32_t *)&Z_LVAL_P(chooser) : NULL);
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
    // Whoever destroys an object is the last that has it.
    if (zend_string_equals_literal(function->function_name, "__destruct") || function->handler == guarded_call) return;
    function->reserved[handler_slot] = (void *)function->handler;
    function->handler = guarded_call;
}

static zend_class_entry *class_named(const char *lower_case) {
    return zend_hash_str_find_ptr(CG(class_table), lower_case, strlen(lower_case));
}

void claims_install(void) {
    pdo_statement_class = class_named("pdostatement");
    redis_class = class_named("redis");
    redis_cluster_class = class_named("rediscluster");
    redis_exception_class = class_named("redisexception");
    mysqlnd_slot = mysqlnd_plugin_register();
    handler_slot = zend_get_resource_handle("kraal");
    socket_timeout = INI_INT("default_socket_timeout");
    zend_hash_init(&redis_claims, 8, NULL, NULL, true);
    zend_hash_init(&persistent_claims, 8, NULL, NULL, true);
    pdo_choose_persistent_key = choose_persistent_key;

    ZEND_HASH_MAP_FOREACH_PTR(CG(class_table), zend_class_entry * class) {
        if (!is_pdo(class) && !is_mysqli(class) && !is_redis(class)) continue;
        ZEND_HASH_MAP_FOREACH_PTR(&class->function_table, zend_internal_function * method) {
            guard(method);
        }
        ZEND_HASH_FOREACH_END();
    }
    ZEND_HASH_FOREACH_END();
    ZEND_HASH_MAP_FOREACH_PTR(CG(function_table), zend_internal_function * function) {
        if (function->module && strcmp(function->module->name, "mysqli") == 0) guard(function);
    }
    ZEND_HASH_FOREACH_END();
}
