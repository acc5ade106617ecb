// What claims need to know about each client library.
#pragma once
#include <php.h>

enum client { CLIENT_NONE, CLIENT_PDO, CLIENT_MYSQLI, CLIENT_REDIS, CLIENT_CURL };

void clients_install(void);

enum client client_of(const zend_class_entry *class);
zend_class_entry *client_exception(const zend_class_entry *class);

// NULL if the object has no connection. Ask again after any wait: it may have been closed or replaced.
uint32_t *client_claim(zend_object *object);

// The PDO of a statement, and for anything else the object itself.
zend_object *client_owner(zend_object *object);

// Ends the transaction that is open on the object's connection, if any, as closing it would.
void client_roll_back(zend_object *object);

// For an object of that client. NULL if it has no connection.
struct _pdo_dbh_t *client_pdo_connection(zend_object *object);
struct st_mysqlnd_connection_data *client_mysqli_connection(zend_object *object);
