// What the worker knows about each client library: which objects have a connection, and where its claim is stored.
#pragma once
#include "worker/request.h"

enum client {
    CLIENT_NONE,
    CLIENT_PDO,
    CLIENT_MYSQLI,
    CLIENT_PGSQL,
    CLIENT_SQLITE3,
    CLIENT_REDIS,
    CLIENT_LDAP,
    CLIENT_CURL
};

void clients_install(void);

enum client client_of(const zend_class_entry *class);
zend_class_entry *client_exception(const zend_class_entry *class);

// Where the claim on an object's connection is stored, or NULL if it has no connection. Look it up again after any
// wait, during which the connection may have been closed or replaced.
uint32_t *client_claim(zend_object *object);

// The claim on a connection of `pg_pconnect()`, which returns a new object for the same connection at each call.
uint32_t *client_pooled_pgsql_claim(const void *connection);

// The request that holds a claim, or NULL if none does or the current one does.
static inline struct request *claim_other_holder(const uint32_t *claim) {
    return claim && *claim != current_task->id ? request_in_flight(*claim) : NULL;
}

// The PDO or SQLite3 of a statement or a result, and for anything else the object itself.
zend_object *client_owner(zend_object *object);

// The object whose connection a call of one of these libraries will use, if any.
zend_object *client_of_call(zend_execute_data *call);

bool client_is_single_redis(const zend_class_entry *class);

// The library's connection behind an object of the matching client, or NULL if it has none.
struct _pdo_dbh_t *client_pdo_connection(zend_object *object);
struct st_mysqlnd_connection_data *client_mysqli_connection(zend_object *object);
struct pg_conn *client_pgsql_connection(zend_object *object);
struct sqlite3 *client_sqlite3_connection(zend_object *object);
