#include "extension/apm/built_ins.h"
#include "base/settings.h"
#include "extension/apm/spans.h"
#include "worker/connections/clients.h"
#include <ext/json/php_json.h>
#include <ext/mysqli/php_mysqli_structs.h>
#include <ext/pdo/php_pdo_driver.h>
#include <zend_smart_str.h>

// What a traced function's first argument is, not counting the connection.
enum subject { OTHER, STATEMENT, VALUES };

// The names are matched case-sensitively against their declarations.
static const struct {
    const char *class, *names;
    enum subject subject;
} traced[] = {
    {"PDO", "__construct", OTHER},
    {"PDO", "query exec prepare", STATEMENT},
    {"PDOStatement", "execute", VALUES},
    {"mysqli", "__construct real_connect", OTHER},
    {"mysqli", "query prepare execute_query", STATEMENT},
    {"mysqli_stmt", "prepare", STATEMENT},
    {"mysqli_stmt", "execute", VALUES},
    {"Redis", "connect get set del mget mset hGet hSet lPush rPush", OTHER},
    {"", "mysqli_connect mysqli_real_connect", OTHER},
    {"", "mysqli_query mysqli_prepare mysqli_execute_query mysqli_stmt_prepare", STATEMENT},
    {"", "mysqli_stmt_execute", VALUES},
    {"", "curl_init curl_setopt curl_exec curl_multi_exec", OTHER},
    {"", "fopen fread fwrite file_get_contents file_put_contents", OTHER},
};

// The `enum subject` of each traced function, by function name and then by class name.
static HashTable subjects;
static typeof(zend_execute_internal) execute_inner;

// A DSN may contain a password, so only these keys are copied from it.
static void describe_dsn(const char *dsn, zval *attributes) {
    static const char *const keys[][2] = {
        {"host=", "server.address"}, {"port=", "server.port"}, {"dbname=", "db.name"}};
    for (const char *part = dsn; *(part += strspn(part, "; ")); part += strcspn(part, "; ")) {
        for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
            size_t length = strlen(keys[i][0]);
            if (strncmp(part, keys[i][0], length) == 0)
                add_assoc_stringl(attributes, keys[i][1], part + length, strcspn(part + length, "; "));
        }
    }
}

static void describe_pdo(const pdo_dbh_t *connection, zval *attributes) {
    const char *driver = connection && connection->driver ? connection->driver->driver_name : "other_sql";
    add_assoc_string(attributes, "db.system", strcmp(driver, "pgsql") == 0 ? "postgresql" : driver);
    if (connection && connection->data_source) describe_dsn(connection->data_source, attributes);
}

static void describe_mysqli(const MYSQLND_CONN_DATA *connection, zval *attributes) {
    add_assoc_string(attributes, "db.system", "mysql");
    if (!connection) return;
    if (connection->hostname.s) add_assoc_string(attributes, "server.address", connection->hostname.s);
    if (connection->port) add_assoc_long(attributes, "server.port", connection->port);
    if (connection->connect_or_select_db.l) add_assoc_string(attributes, "db.name", connection->connect_or_select_db.s);
}

static void describe_values(HashTable *values, zval *attributes) {
    zval plain;
    array_init(&plain);
    ZEND_HASH_FOREACH_KEY_VAL(values, zend_ulong index, zend_string * key, zval * value) {
        ZVAL_DEREF(value);
        if (Z_TYPE_P(value) > IS_STRING) continue;
        zval copy;
        ZVAL_COPY_VALUE(&copy, value);
        if (Z_TYPE(copy) == IS_STRING) ZVAL_STRINGL(&copy, Z_STRVAL_P(value), MIN(Z_STRLEN_P(value), MAX_SPAN_TEXT));
        key ? zend_hash_update(Z_ARRVAL(plain), key, &copy) : zend_hash_index_update(Z_ARRVAL(plain), index, &copy);
    }
    ZEND_HASH_FOREACH_END();
    // Preserve what `json_last_error()` returns to the script.
    php_json_error_code last_error = JSON_G(error_code);
    smart_str text = {0};
    php_json_encode(&text, &plain, PHP_JSON_INVALID_UTF8_SUBSTITUTE | PHP_JSON_PARTIAL_OUTPUT_ON_ERROR);
    JSON_G(error_code) = last_error;
    add_assoc_str(attributes, "db.params", smart_str_extract(&text));
    zval_ptr_dtor(&plain);
}

static zval *argument(zend_execute_data *call, uint32_t number, uint8_t type) {
    zval *given = number <= ZEND_CALL_NUM_ARGS(call) ? ZEND_CALL_ARG(call, number) : NULL;
    return given && Z_TYPE_P(given) == type ? given : NULL;
}

static host_spans_span_t begin(zend_execute_data *call, enum subject subject) {
    bool is_method = Z_TYPE(call->This) == IS_OBJECT;
    zval *object = is_method ? &call->This : argument(call, 1, IS_OBJECT), attributes;
    zval *given = argument(call, is_method ? 1 : 2, subject == VALUES ? IS_ARRAY : IS_STRING);
    zend_string *statement = subject == STATEMENT && given ? Z_STR_P(given) : NULL;
    array_init(&attributes);
    enum client client = object ? client_of(Z_OBJCE_P(object)) : CLIENT_NONE;
    if (client == CLIENT_MYSQLI) describe_mysqli(client_mysqli_connection(Z_OBJ_P(object)), &attributes);
    if (client == CLIENT_PDO) describe_pdo(client_pdo_connection(Z_OBJ_P(object)), &attributes);
    if (client == CLIENT_PDO && is_method && subject == VALUES)
        statement = php_pdo_stmt_fetch_object(Z_OBJ_P(object))->query_string;
    if (subject == VALUES && given && settings.instruments.traces_parameters)
        describe_values(Z_ARRVAL_P(given), &attributes);
    zend_string *name = get_function_or_method_name(call->func);
    host_spans_span_t span = span_begin(name, Z_ARRVAL(attributes), statement);
    zend_string_release(name);
    zval_ptr_dtor(&attributes);
    return span;
}

static void execute_traced(zend_execute_data *call, zval *result) {
    const zend_function *function = call->func;
    zend_string *name = function->common.function_name;
    const HashTable *by_class = name ? zend_hash_find_ptr(&subjects, name) : NULL;
    const zval *subject =
        by_class ? zend_hash_find(by_class, function->common.scope ? function->common.scope->name : ZSTR_EMPTY_ALLOC())
                 : NULL;
    host_spans_span_t span = subject ? begin(call, Z_LVAL_P(subject)) : 0;
    execute_inner(call, result);
    span_end(span);
}

void apm_install(void) {
    if (!settings.instruments.has_apm || execute_inner) return;
    clients_install();
    zend_hash_init(&subjects, 64, NULL, NULL, true);
    for (size_t i = 0; i < sizeof traced / sizeof *traced; i++) {
        for (const char *name = traced[i].names; *(name += strspn(name, " ")); name += strcspn(name, " ")) {
            HashTable *by_class = zend_hash_str_find_ptr(&subjects, name, strcspn(name, " "));
            if (!by_class) {
                zend_hash_init(by_class = pemalloc(sizeof *by_class, true), 4, NULL, NULL, true);
                zend_hash_str_add_ptr(&subjects, name, strcspn(name, " "), by_class);
            }
            zval subject;
            ZVAL_LONG(&subject, traced[i].subject);
            zend_hash_str_add(by_class, traced[i].class, strlen(traced[i].class), &subject);
        }
    }
    execute_inner = zend_execute_internal ? zend_execute_internal : execute_internal;
    zend_execute_internal = execute_traced;
}
