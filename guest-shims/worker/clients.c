#include "worker/clients.h"
#include <ext/mysqli/php_mysqli_structs.h>
#include <ext/mysqlnd/mysqlnd_ext_plugin.h>
#include <ext/pdo/php_pdo.h>
#include <ext/pdo/php_pdo_driver.h>
#include <zend_exceptions.h>
#include <zend_interfaces.h>
#include <zend_weakrefs.h>

static zend_class_entry *pdo_statement, *redis, *redis_cluster, *redis_exception, *curl_handle, *curl_multi_handle;
static unsigned mysqlnd_slot;
// For objects that have no room for a claim. Each goes with its object.
static HashTable claims_by_object;

static zend_class_entry *class_named(const char *lower_case) {
    return zend_hash_str_find_ptr(CG(class_table), lower_case, strlen(lower_case));
}

void clients_install(void) {
    if (pdo_statement) return;
    pdo_statement = class_named("pdostatement");
    redis = class_named("redis");
    redis_cluster = class_named("rediscluster");
    redis_exception = class_named("redisexception");
    curl_handle = class_named("curlhandle");
    curl_multi_handle = class_named("curlmultihandle");
    mysqlnd_slot = mysqlnd_plugin_register();
    zend_hash_init(&claims_by_object, 8, NULL, NULL, true);
}

enum client client_of(const zend_class_entry *class) {
    while (class->parent) class = class->parent;
    if (class == php_pdo_get_dbh_ce() || class == pdo_statement) return CLIENT_PDO;
    if (class == mysqli_link_class_entry || class == mysqli_stmt_class_entry || class == mysqli_result_class_entry) {
        return CLIENT_MYSQLI;
    }
    if (class == redis || class == redis_cluster) return CLIENT_REDIS;
    return class == curl_handle || class == curl_multi_handle ? CLIENT_CURL : CLIENT_NONE;
}

zend_class_entry *client_exception(const zend_class_entry *class) {
    switch (client_of(class)) {
    case CLIENT_PDO:
        return php_pdo_get_exception();
    case CLIENT_MYSQLI:
        return mysqli_exception_class_entry;
    case CLIENT_REDIS:
        return redis_exception;
    default:
        return zend_ce_error;
    }
}

pdo_dbh_t *client_pdo_connection(zend_object *object) {
    bool is_statement = instanceof_function(object->ce, pdo_statement);
    return is_statement ? php_pdo_stmt_fetch_object(object)->dbh : php_pdo_dbh_fetch_inner(object);
}

MYSQLND_CONN_DATA *client_mysqli_connection(zend_object *object) {
    MYSQLI_RESOURCE *resource = php_mysqli_fetch_object(object)->ptr;
    if (!resource || !resource->ptr) return NULL;
    if (instanceof_function(object->ce, mysqli_link_class_entry)) {
        MYSQLND *link = ((MY_MYSQL *)resource->ptr)->mysql;
        return link ? link->data : NULL;
    }
    if (instanceof_function(object->ce, mysqli_stmt_class_entry)) {
        MYSQLND_STMT *statement = ((MY_STMT *)resource->ptr)->stmt;
        return statement && statement->data ? statement->data->conn : NULL;
    }
    MYSQLND_RES *result = resource->ptr;
    return result->unbuf ? result->conn : NULL;
}

uint32_t *client_claim(zend_object *object) {
    enum client client = client_of(object->ce);
    if (client == CLIENT_PDO) {
        pdo_dbh_t *connection = client_pdo_connection(object);
        return connection ? &connection->claim : NULL;
    }
    if (client == CLIENT_MYSQLI) {
        MYSQLND_CONN_DATA *connection = client_mysqli_connection(object);
        return connection ? (uint32_t *)mysqlnd_plugin_get_plugin_connection_data_data(connection, mysqlnd_slot) : NULL;
    }
    zval *claim = zend_hash_index_find(&claims_by_object, zend_object_to_weakref_key(object)), none;
    ZVAL_LONG(&none, 0);
    return (uint32_t *)&Z_LVAL_P(claim ? claim : zend_weakrefs_hash_add(&claims_by_object, object, &none));
}

zend_object *client_owner(zend_object *object) {
    if (!instanceof_function(object->ce, pdo_statement)) return object;
    zval *owner = &php_pdo_stmt_fetch_object(object)->database_object_handle;
    return Z_TYPE_P(owner) == IS_OBJECT ? Z_OBJ_P(owner) : object;
}

static void roll_back_pdo(pdo_dbh_t *connection) {
    const struct pdo_dbh_methods *methods = connection && connection->driver_data ? connection->methods : NULL;
    if (!methods || !(methods->in_transaction ? methods->in_transaction(connection) : connection->in_txn)) return;
    methods->rollback(connection);
    connection->in_txn = false;
}

static void roll_back_mysqli(MYSQLND_CONN_DATA *connection) {
    if (connection && connection->m->get_server_status(connection) & SERVER_STATUS_IN_TRANS) {
        connection->m->tx_commit_or_rollback(connection, false, 0, NULL);
    }
}

// Outside MULTI or a pipeline the mode is 0, and with no connection false. Asking sends nothing.
static void roll_back_redis(zend_object *object) {
    zval mode;
    zend_call_method_with_0_params(object, object->ce, NULL, "getmode", &mode);
    if (Z_TYPE(mode) == IS_LONG && Z_LVAL(mode) != 0)
        zend_call_method_with_0_params(object, object->ce, NULL, "discard", NULL);
    // A connection that is lost has no transaction either.
    if (EG(exception) && EG(exception)->ce == redis_exception) zend_clear_exception();
}

void client_roll_back(zend_object *object) {
    enum client client = client_of(object->ce);
    if (client == CLIENT_PDO) roll_back_pdo(client_pdo_connection(object));
    if (client == CLIENT_MYSQLI) roll_back_mysqli(client_mysqli_connection(object));
    if (client == CLIENT_REDIS) roll_back_redis(object);
}
