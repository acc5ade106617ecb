#include "worker/claims.h"
#include "worker/clients.h"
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

// Where a guarded function keeps its own handler.
static int handler_slot;
// By key: who has chosen a persistent PDO connection, which may still be connecting.
static HashTable persistent_claims;
static zend_long socket_timeout;

// Whoever holds a claim, unless that is nobody or the current request.
static struct request *other_holder(const uint32_t *claim) {
    return claim && *claim != current_task->id ? request_in_flight(*claim) : NULL;
}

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

// False if it has thrown.
static bool take_claim(zend_object *object) {
    struct request *holder = other_holder(client_claim(object));
    if (holder && (would_deadlock(holder) || !current_task->shares(WAIT_LOCK))) {
        refuse(object, "waiting for it would never end");
        return false;
    }
    if (holder) wait_in_line(object);
    uint32_t *claim = client_claim(object);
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
           zend_string_equals_literal(function->common.function_name, "rollBack") && other_holder(client_claim(object));
}

static void note_claimed(zend_object *object) {
    HashTable **claimed = &current_request->claimed;
    if (!*claimed) *claimed = zend_new_array(0);
    zval was_cut_off;
    ZVAL_FALSE(&was_cut_off);
    zend_weakrefs_hash_add(*claimed, object, &was_cut_off);
}

void claims_tidy_up(void) {
    HashTable *claimed = current_request->claimed;
    for (zend_ulong key; claimed && zend_hash_num_elements(claimed) > 0;) {
        HashPosition first;
        zend_string *no_name;
        zend_hash_internal_pointer_reset_ex(claimed, &first);
        zend_hash_get_current_key_ex(claimed, &no_name, &key, &first);
        bool was_cut_off = Z_TYPE_P(zend_hash_index_find(claimed, key)) == IS_TRUE;
        zend_object *object = zend_weakref_key_to_object(key);
        // The client has given the connection up, and nothing would make a new one for the requests to come.
        current_request->damaged_worker |= was_cut_off;
        GC_ADDREF(object);
        if (!was_cut_off && !current_request->handler->is_exclusive) client_roll_back(object);
        zend_weakrefs_hash_del(claimed, object);
        OBJ_RELEASE(object);
    }
    if (claimed) zend_array_destroy(claimed);
    current_request->claimed = NULL;
}

// A pool of curl handles passes each from one request to the next, so a claim on one lasts only for the call.
static void call_with_curl(zif_handler handler, zend_object *object, INTERNAL_FUNCTION_PARAMETERS) {
    uint32_t before = *client_claim(object);
    if (other_holder(&before)) return refuse(object, "curl cannot share it");
    *client_claim(object) = current_task->id;
    handler(execute_data, return_value);
    *client_claim(object) = before;
}

static ZEND_NAMED_FUNCTION(guarded_call) {
    zif_handler handler = (zif_handler)EX(func)->internal_function.reserved[handler_slot];
    // The functions of mysqli and curl take the object first.
    zval *subject = EX(func)->common.scope ? &EX(This) : ZEND_NUM_ARGS() > 0 ? ZEND_CALL_ARG(execute_data, 1) : NULL;
    zend_object *object = current_request && subject && Z_TYPE_P(subject) == IS_OBJECT ? Z_OBJ_P(subject) : NULL;
    if (!object || client_of(object->ce) == CLIENT_NONE) return handler(execute_data, return_value);
    if (client_of(object->ce) == CLIENT_CURL) return call_with_curl(handler, object, execute_data, return_value);

    if (rolls_back_for_another(EX(func), object)) RETURN_FALSE;
    if (!take_claim(object)) RETURN_THROWS();
    object = client_owner(object);
    note_claimed(object);
    handler(execute_data, return_value);
    zval *was_cut_off = zend_hash_index_find(current_request->claimed, zend_object_to_weakref_key(object));
    if (was_cut_off && current_task->interrupted) ZVAL_TRUE(was_cut_off);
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
        if (strcmp(module, "mysqli") == 0 || strcmp(module, "curl") == 0) guard(function);
    }
    ZEND_HASH_FOREACH_END();
}
