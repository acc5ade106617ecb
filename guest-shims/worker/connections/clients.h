// What claims need to know about each client library.
#pragma once
#include "worker/request.h"

enum client { CLIENT_NONE, CLIENT_PDO, CLIENT_MYSQLI, CLIENT_PGSQL, CLIENT_SQLITE3, CLIENT_REDIS, CLIENT_CURL };

void clients_install(void);

enum client client_of(const zend_class_entry *class);
zend_class_entry *client_exception(const zend_class_entry *class);

// NULL if the object has no connection. Ask again after any wait: it may have been closed or replaced.
uint32_t *client_claim(zend_object *object);

// The claim on a connection of `pg_pconnect`, for which each call makes another object.
uint32_t *client_pooled_pgsql_claim(const void *connection);

// Whoever holds a claim, unless that is nobody or the current request.
static inline struct request *claim_other_holder(const uint32_t *claim) {
    return claim && *claim != current_task->id ? request_in_flight(*claim) : NULL;
}

// The PDO or SQLite3 of a statement or a result, and for anything else the object itself.
zend_object *client_owner(zend_object *object);

// The object whose connection a call of one of these libraries will use, if any.
zend_object *client_of_call(zend_execute_data *call);

bool client_is_single_redis(const zend_class_entry *class);

// For an object of that client. NULL if it has no connection.
struct _pdo_dbh_t *client_pdo_connection(zend_object *object);
struct st_mysqlnd_connection_data *client_mysqli_connection(zend_object *object);
struct pg_conn *client_pgsql_connection(zend_object *object);
struct sqlite3 *client_sqlite3_connection(zend_object *object);
