#define PHP_PGSQL_PRIVATE
#include "worker/connections/clients.h"
#include <ext/mysqli/php_mysqli_structs.h>
#include <ext/mysqlnd/mysqlnd_ext_plugin.h>
#include <ext/pdo/php_pdo.h>
#include <ext/pdo/php_pdo_driver.h>
#include <ext/pgsql/php_pgsql.h>
#include <ext/sqlite3/php_sqlite3_structs.h>
#include <zend_exceptions.h>
#include <zend_weakrefs.h>

static zend_class_entry *pdo_statement, *redis, *redis_cluster, *redis_exception, *curl_handle, *curl_multi_handle;
static zend_class_entry *pgsql_link, *sqlite_database, *sqlite_statement, *sqlite_result, *sqlite_exception;
static zend_class_entry *ldap_link;
static const zend_module_entry *pgsql_module;
static unsigned mysqlnd_slot;
// The claims of objects that have no room for one. The keys are weak, so an entry is removed with its object.
static HashTable claims_by_object;
// The claims of persistent pgsql connections, by address. These connections last as long as the worker.
static HashTable claims_of_pooled_pgsql;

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
    ldap_link = class_named("ldap\\connection");
    pgsql_link = class_named("pgsql\\connection");
    pgsql_module = zend_hash_str_find_ptr(&module_registry, ZEND_STRL("pgsql"));
    sqlite_database = class_named("sqlite3");
    sqlite_statement = class_named("sqlite3stmt");
    sqlite_result = class_named("sqlite3result");
    sqlite_exception = class_named("sqlite3exception");
    zend_hash_init(&claims_of_pooled_pgsql, 8, NULL, NULL, true);
    mysqlnd_slot = mysqlnd_plugin_register();
    zend_hash_init(&claims_by_object, 8, NULL, NULL, true);
}

enum client client_of(const zend_class_entry *class) {
    while (class->parent) class = class->parent;
    if (class == php_pdo_get_dbh_ce() || class == pdo_statement) return CLIENT_PDO;
    if (class == mysqli_link_class_entry || class == mysqli_stmt_class_entry || class == mysqli_result_class_entry) {
        return CLIENT_MYSQLI;
    }
    if (class == pgsql_link) return CLIENT_PGSQL;
    if (class == ldap_link) return CLIENT_LDAP;
    if (class == sqlite_database || class == sqlite_statement || class == sqlite_result) return CLIENT_SQLITE3;
    if (class == redis || class == redis_cluster) return CLIENT_REDIS;
    return class == curl_handle || class == curl_multi_handle ? CLIENT_CURL : CLIENT_NONE;
}

zend_class_entry *client_exception(const zend_class_entry *class) {
    switch (client_of(class)) {
    case CLIENT_PDO:
        return php_pdo_get_exception();
    case CLIENT_MYSQLI:
        return mysqli_exception_class_entry;
    case CLIENT_SQLITE3:
        return sqlite_exception;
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

static pgsql_link_handle *pgsql_link_of(zend_object *object) {
    return (pgsql_link_handle *)((char *)object - offsetof(pgsql_link_handle, std));
}

PGconn *client_pgsql_connection(zend_object *object) {
    return pgsql_link_of(object)->conn;
}

sqlite3 *client_sqlite3_connection(zend_object *object) {
    object = client_owner(object);
    if (!instanceof_function(object->ce, sqlite_database)) return NULL;
    const php_sqlite3_db_object *database = php_sqlite3_db_from_obj(object);
    return database->initialised ? database->db : NULL;
}

uint32_t *client_pooled_pgsql_claim(const void *connection) {
    zval *claim = zend_hash_index_lookup(&claims_of_pooled_pgsql, (uintptr_t)connection);
    if (Z_TYPE_P(claim) != IS_LONG) ZVAL_LONG(claim, 0);
    return (uint32_t *)&Z_LVAL_P(claim);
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
    if (client == CLIENT_PGSQL && pgsql_link_of(object)->persistent && pgsql_link_of(object)->conn) {
        return client_pooled_pgsql_claim(pgsql_link_of(object)->conn);
    }
    object = client_owner(object);
    zval *claim = zend_hash_index_find(&claims_by_object, zend_object_to_weakref_key(object)), none;
    ZVAL_LONG(&none, 0);
    return (uint32_t *)&Z_LVAL_P(claim ? claim : zend_weakrefs_hash_add(&claims_by_object, object, &none));
}

zend_object *client_owner(zend_object *object) {
    if (instanceof_function(object->ce, pdo_statement)) {
        zval *owner = &php_pdo_stmt_fetch_object(object)->database_object_handle;
        return Z_TYPE_P(owner) == IS_OBJECT ? Z_OBJ_P(owner) : object;
    }
    php_sqlite3_db_object *database = NULL;
    if (object->ce == sqlite_result) database = php_sqlite3_result_from_obj(object)->db_obj;
    if (instanceof_function(object->ce, sqlite_statement)) database = php_sqlite3_stmt_from_obj(object)->db_obj;
    return database ? &database->zo : object;
}

zend_object *client_of_call(zend_execute_data *call) {
    // The functions of mysqli, pgsql, ldap and curl take the object first.
    const zend_internal_function *function = &call->func->internal_function;
    zval *subject = function->scope ? &call->This : ZEND_CALL_NUM_ARGS(call) > 0 ? ZEND_CALL_ARG(call, 1) : NULL;
    if (subject && Z_TYPE_P(subject) == IS_OBJECT) {
        return client_of(Z_OBJCE_P(subject)) == CLIENT_NONE ? NULL : Z_OBJ_P(subject);
    }
    bool has_default = function->module == pgsql_module && !strstr(ZSTR_VAL(function->function_name), "connect");
    return has_default ? PGG(default_link) : NULL;
}

bool client_is_single_redis(const zend_class_entry *class) {
    return instanceof_function(class, redis);
}
