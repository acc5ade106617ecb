#include "worker/connections/transactions.h"
#include "libc/replies.h"
#include "worker/connections/clients.h"
#include <ext/mysqli/php_mysqli_structs.h>
#include <ext/mysqlnd/mysqlnd_connection.h>
#include <ext/pdo/php_pdo.h>
#include <ext/pdo/php_pdo_driver.h>
#include <ext/pdo/php_pdo_int.h>
#include <ext/redis/common.h>
#include <ext/redis/library.h>
#include <libpq-fe.h>
#include <sqlite3.h>
#include <syslog.h>
#include <zend_exceptions.h>
#include <zend_interfaces.h>

enum result { UNCHANGED, ROLLED_BACK, LOST };

// A connection as its library's handle. At most one of the last four fields is set.
struct connection {
    pdo_dbh_t *pdo;
    MYSQLND_CONN_DATA *mysql;
    PGconn *postgres;
    sqlite3 *sqlite;
    RedisSock *redis;
};

static struct connection connection_of_pdo(pdo_dbh_t *pdo) {
    struct connection connection = {.pdo = pdo};
    if (!pdo || !pdo->driver || !pdo->driver_data) return connection;
    // The data of each of the three drivers begins with its library's handle.
    void *handle = *(void **)pdo->driver_data;
    const char *driver = pdo->driver->driver_name;
    if (handle && strcmp(driver, "mysql") == 0) connection.mysql = ((MYSQLND *)handle)->data;
    if (strcmp(driver, "pgsql") == 0) connection.postgres = handle;
    if (strcmp(driver, "sqlite") == 0) connection.sqlite = handle;
    return connection;
}

static struct connection connection_of(zend_object *object) {
    switch (client_of(object->ce)) {
    case CLIENT_PDO:
        return connection_of_pdo(client_pdo_connection(object));
    case CLIENT_MYSQLI:
        return (struct connection){.mysql = client_mysqli_connection(object)};
    case CLIENT_PGSQL:
        return (struct connection){.postgres = client_pgsql_connection(object)};
    case CLIENT_SQLITE3:
        return (struct connection){.sqlite = client_sqlite3_connection(object)};
    case CLIENT_REDIS:
        // A RedisCluster has another layout.
        if (client_is_single_redis(object->ce)) {
            return (struct connection){.redis = (PHPREDIS_GET_OBJECT(redis_object, object))->sock};
        }
        return (struct connection){0};
    default:
        return (struct connection){0};
    }
}

static bool has_status(MYSQLND_CONN_DATA *mysql, unsigned flag) {
    return mysql->m->get_server_status(mysql) & flag;
}

static bool is_ready(MYSQLND_CONN_DATA *mysql) {
    return GET_CONNECTION_STATE(&mysql->state) == CONN_READY;
}

static bool is_open(const struct connection *connection) {
    if (connection->mysql) return is_ready(connection->mysql);
    if (connection->postgres) return PQstatus(connection->postgres) == CONNECTION_OK;
    if (connection->redis) return connection->redis->status != REDIS_SOCK_STATUS_FAILED;
    return connection->sqlite;
}

static bool sends_raw_multi(zend_execute_data *call) {
    zval *command = ZEND_CALL_NUM_ARGS(call) == 1 ? ZEND_CALL_ARG(call, 1) : NULL;
    return command && Z_TYPE_P(command) == IS_STRING && zend_string_equals_literal_ci(Z_STR_P(command), "multi") &&
           zend_string_equals_literal_ci(call->func->common.function_name, "rawCommand");
}

enum usage transactions_observe(zend_object *object, zend_execute_data *call, enum usage known, bool is_first) {
    enum usage usage = sends_raw_multi(call) ? USAGE_RAW_MULTI : 0;
    const zend_execute_data *caller = call->prev_execute_data;
    if (caller && caller->func && caller->func->common.scope) usage |= USAGE_IS_WRAPPED;
    if (known & USAGE_WAS_OPEN) return usage;
    struct connection connection = connection_of(object);
    if (!is_open(&connection)) return usage;
    // Restore autocommit only if it was on before the request's first call. A request that opens a connection may turn
    // it off on purpose.
    if (is_first && connection.mysql && has_status(connection.mysql, SERVER_STATUS_AUTOCOMMIT)) {
        usage |= USAGE_HAD_AUTOCOMMIT;
    }
    return usage | USAGE_WAS_OPEN;
}

static enum result reset_mysql(MYSQLND_CONN_DATA *mysql, pdo_dbh_t *pdo, enum usage usage) {
    // An error packet does not say whether a transaction is open, so ping to refresh the status.
    if (is_ready(mysql) && mysql->m->get_error_no(mysql) != 0) mysql->m->ping(mysql);
    bool is_in_transaction = is_ready(mysql) && has_status(mysql, SERVER_STATUS_IN_TRANS);
    bool is_usable = is_ready(mysql);
    if (is_in_transaction) is_usable = mysql->m->tx_commit_or_rollback(mysql, false, 0, NULL) == PASS;
    // With autocommit left off, the next request's writes would begin a transaction without its knowledge.
    if (is_usable && usage & USAGE_HAD_AUTOCOMMIT && !has_status(mysql, SERVER_STATUS_AUTOCOMMIT)) {
        is_usable = mysql->m->set_autocommit(mysql, true) == PASS;
        if (pdo) pdo->auto_commit = true;
    }
    if (is_usable) return is_in_transaction ? ROLLED_BACK : UNCHANGED;
    if (GET_CONNECTION_STATE(&mysql->state) != CONN_ALLOCED) mysql->m->send_close(mysql);
    return LOST;
}

// Drops the results of `pg_send_query` that have arrived, without waiting for more.
static void drop_results(PGconn *postgres) {
    while (PQtransactionStatus(postgres) == PQTRANS_ACTIVE && PQconsumeInput(postgres) && !PQisBusy(postgres)) {
        PGresult *result = PQgetResult(postgres);
        ExecStatusType status = PQresultStatus(result);
        PQclear(result);
        if (!result || status == PGRES_COPY_IN || status == PGRES_COPY_OUT || status == PGRES_COPY_BOTH) return;
    }
}

static enum result reset_postgres(PGconn *postgres, pdo_dbh_t *pdo) {
    drop_results(postgres);
    PGTransactionStatusType status = PQtransactionStatus(postgres);
    if (status == PQTRANS_IDLE) return UNCHANGED;
    if (status == PQTRANS_INTRANS || status == PQTRANS_INERROR) {
        // `pg_pconnect` uses a connection without claiming it, so no other request may run meanwhile.
        typeof(current_task->shares) shares = current_task->shares;
        current_task->shares = NULL;
        pdo ? (void)pdo->methods->rollback(pdo) : PQclear(PQexec(postgres, "ROLLBACK"));
        current_task->shares = shares;
        if (PQtransactionStatus(postgres) == PQTRANS_IDLE) return ROLLED_BACK;
    }
    if (PQstatus(postgres) == CONNECTION_OK) replies_disconnect(PQsocket(postgres));
    return LOST;
}

static enum result reset_sqlite(sqlite3 *sqlite) {
    // An unfinished statement holds a lock, an old view of the data, or an uncommitted write.
    for (sqlite3_stmt *statement = NULL; (statement = sqlite3_next_stmt(sqlite, statement));) {
        bool is_blob = !sqlite3_sql(statement);
        if (!is_blob && sqlite3_stmt_busy(statement)) sqlite3_reset(statement);
    }
    if (sqlite3_get_autocommit(sqlite)) return UNCHANGED;
    return sqlite3_exec(sqlite, "ROLLBACK", NULL, NULL, NULL) == SQLITE_OK ? ROLLED_BACK : LOST;
}

// Discards a pending MULTI or pipeline, and returns whether there was one. `getMode()` sends nothing to the server. It
// returns ATOMIC if there is no queue, and false if there is no connection.
static bool discard_redis_queue(zend_object *object) {
    zval mode;
    zend_call_method_with_0_params(object, object->ce, NULL, "getmode", &mode);
    bool has_queue = Z_TYPE(mode) == IS_LONG && Z_LVAL(mode) != ATOMIC;
    if (has_queue) zend_call_method_with_0_params(object, object->ce, NULL, "discard", NULL);
    // A connection that is lost has no transaction either.
    if (EG(exception)) zend_clear_exception();
    return has_queue;
}

static enum result reset_redis(zend_object *object, enum usage usage) {
    bool had_queue = !(usage & USAGE_IN_CALL) && discard_redis_queue(object);
    RedisSock *redis = connection_of(object).redis;
    if (!redis) return had_queue ? ROLLED_BACK : UNCHANGED;
    bool is_lost = redis->status == REDIS_SOCK_STATUS_FAILED || redis->mode != ATOMIC;
    for (int i = 0; i < REDIS_SUBS_BUCKETS; i++) is_lost |= redis->subs[i] != NULL;
    // phpredis connects again by itself at the next command.
    if (is_lost || redis->watching || usage & (USAGE_RAW_MULTI | USAGE_IN_CALL))
        redis_sock_disconnect(redis, true, true);
    return is_lost ? LOST : had_queue ? ROLLED_BACK : UNCHANGED;
}

static enum result reset(zend_object *object, enum usage usage) {
    if (client_of(object->ce) == CLIENT_REDIS) return reset_redis(object, usage);
    // A fatal error has left the library in the middle of a function.
    if (usage & USAGE_IN_CALL) return LOST;
    struct connection connection = connection_of(object);
    if (connection.pdo) connection.pdo->in_txn = false;
    if (connection.mysql) return reset_mysql(connection.mysql, connection.pdo, usage);
    if (connection.postgres) return reset_postgres(connection.postgres, connection.pdo);
    return connection.sqlite ? reset_sqlite(connection.sqlite) : UNCHANGED;
}

bool transactions_reset(zend_object *object, enum usage usage) {
    // The connection was never open. A new worker could not reach the server either.
    if (!(usage & USAGE_WAS_OPEN) && client_of(object->ce) != CLIENT_REDIS) return true;
    enum result result = reset(object, usage);
    if (result == ROLLED_BACK) {
        syslog(LOG_WARNING, "Rolled back a transaction that the request left open on a %s connection",
               ZSTR_VAL(object->ce->name));
        return !(usage & USAGE_IS_WRAPPED);
    }
    return !(usage & USAGE_IN_CALL) && (result == UNCHANGED || !(usage & USAGE_WAS_OPEN));
}

// Closes instead of rolling back, because a rollback waits and another request could take the connection meanwhile. The
// connection's next user reconnects.
static void close_unless_clean(MYSQLND_CONN_DATA *mysql) {
    if (GET_CONNECTION_STATE(&mysql->state) == CONN_QUIT_SENT) return;
    if (!is_ready(mysql) || has_status(mysql, SERVER_STATUS_IN_TRANS) || !has_status(mysql, SERVER_STATUS_AUTOCOMMIT)) {
        mysql->m->send_close(mysql);
    }
}

void transactions_reset_pooled(void) {
    static int pgsql_type;
    if (!pgsql_type) pgsql_type = zend_fetch_list_dtor_id("pgsql link persistent");
    ZEND_HASH_FOREACH_PTR(&EG(persistent_list), zend_resource * resource) {
        if (resource->type == php_pdo_list_entry()) {
            pdo_dbh_t *pdo = resource->ptr;
            MYSQLND_CONN_DATA *mysql = connection_of_pdo(pdo).mysql;
            if (mysql && pdo->refcount == 1 && !claim_other_holder(&pdo->claim)) close_unless_clean(mysql);
        } else if (resource->type == php_le_pmysqli()) {
            zend_ptr_stack *links = &((mysqli_plist_entry *)resource->ptr)->free_links;
            for (int i = 0; i < links->top; i++) close_unless_clean(((MYSQLND *)links->elements[i])->data);
        } else if (resource->type == pgsql_type && EG(active)) {
            // In classic mode the extension has done this itself.
            if (!claim_other_holder(client_pooled_pgsql_claim(resource->ptr))) reset_postgres(resource->ptr, NULL);
        }
    }
    ZEND_HASH_FOREACH_END();
}
