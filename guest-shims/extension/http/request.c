// `Request`. It reads the exchange's variables, which no script can change or turn off.
#include "extension/http/bags.h"
#include "extension/http/body.h"
#include "extension/http/context.h"
#include "extension/http/fields.h"
#include "extension/http/uploads.h"
#include "sapi/exchange.h"
#include <ext/session/php_session.h>
#include <ext/standard/php_array.h>

// The fields of a `Request`. Each is computed on first use.
enum { ATTRIBUTES, QUERY, PAYLOAD, UPLOADS };

PHP_FUNCTION(oxphp_http_request) {
    PARSE_NO_ARGS();
    if (is_in_request()) record_new(return_value, classes.Request, CURRENT_EXCHANGE->number);
}

// Like `METHOD`, but the method throws unless its object belongs to the current request.
#define OF_REQUEST(name)                                                                  \
    static void name##_of_request(zend_execute_data *execute_data, zval *return_value);   \
    METHOD(Http_Request, name) {                                                          \
        if (is_of_current_request(RECORD)) name##_of_request(execute_data, return_value); \
    }                                                                                     \
    static void name##_of_request(zend_execute_data *execute_data, zval *return_value)

#define SIMPLE(name, result) \
    OF_REQUEST(name) {       \
        PARSE_NO_ARGS();     \
        result;              \
    }

// Returns the empty string if the variable is not set.
static const char *variable(const char *name) {
    const char *value = exchange_variable(CURRENT_EXCHANGE, name);
    return value ? value : "";
}

static void return_unless_null(const char *text, zval *return_value) {
    if (text) RETURN_STRING(text);
}

static const char *host(void) {
    bool is_default = !*variable("HTTP_HOST") && strcmp(variable("SERVER_NAME"), "localhost") == 0;
    return is_default ? "" : variable("SERVER_NAME");
}

static const char *protocol_version(void) {
    const char *slash = strchr(variable("SERVER_PROTOCOL"), '/');
    return slash ? slash + 1 : "";
}

static zend_string *full_uri(void) {
    if (!*variable("REQUEST_SCHEME")) return ZSTR_EMPTY_ALLOC();
    bool hides_port = strcmp(variable("SERVER_PORT"), *variable("HTTPS") ? "443" : "80") == 0;
    return zend_strpprintf(0, "%s://%s%s%s%s", variable("REQUEST_SCHEME"), host(), hides_port ? "" : ":",
                           hides_port ? "" : variable("SERVER_PORT"), variable("REQUEST_URI"));
}

PRIVATE_CONSTRUCTOR(Http_Request)
SIMPLE(path, RETURN_STRINGL(variable("REQUEST_URI"), strcspn(variable("REQUEST_URI"), "?")))
SIMPLE(queryString, return_unless_null(*variable("QUERY_STRING") ? variable("QUERY_STRING") : NULL, return_value))
SIMPLE(pathInfo, return_unless_null(exchange_variable(CURRENT_EXCHANGE, "PATH_INFO"), return_value))
SIMPLE(scriptName, RETURN_STRING(variable("SCRIPT_NAME")))
SIMPLE(scriptFilename, RETURN_STRING(variable("SCRIPT_FILENAME")))
SIMPLE(fullUri, RETURN_STR(full_uri()))
SIMPLE(scheme, RETURN_STRING(variable("REQUEST_SCHEME")))
SIMPLE(isSecure, RETURN_BOOL(*variable("HTTPS")))
SIMPLE(host, RETURN_STRING(host()))
SIMPLE(port, RETURN_LONG(ZEND_ATOL(variable("SERVER_PORT"))))
SIMPLE(ip, RETURN_STRING(variable("REMOTE_ADDR")))
SIMPLE(httpProtocol, RETURN_STRING(variable("SERVER_PROTOCOL")))
SIMPLE(httpProtocolVersion, RETURN_STRING(protocol_version()))
SIMPLE(contentType, return_unless_null(SG(request_info).content_type, return_value))
SIMPLE(body, RETURN_STR(read_body()))
SIMPLE(cookies, parse_cookies(variable("HTTP_COOKIE"), return_value))
SIMPLE(headers, exchange_list_headers(CURRENT_EXCHANGE, false, return_value))
SIMPLE(session, if (Z_ISREF(PS(http_session_vars))) record_new(return_value, classes.Session, RECORD->number))

OF_REQUEST(method) {
    PARSE_NO_ARGS();
    RETVAL_STRING(variable("REQUEST_METHOD"));
    zend_str_toupper(Z_STRVAL_P(return_value), Z_STRLEN_P(return_value));
}

OF_REQUEST(isMethod) {
    zend_string *method;
    PARSE_ARGS("S", &method);
    const char *actual = variable("REQUEST_METHOD");
    RETURN_BOOL(zend_binary_strcasecmp(ZSTR_VAL(method), ZSTR_LEN(method), actual, strlen(actual)) == 0);
}

OF_REQUEST(startTime) {
    bool as_float = false;
    PARSE_ARGS("|b", &as_float);
    if (as_float) RETURN_DOUBLE(sapi_get_request_time());
    RETURN_LONG(sapi_get_request_time());
}

static void return_header(zend_string *name, zval *return_value) {
    zval headers;
    exchange_list_headers(CURRENT_EXCHANGE, false, &headers);
    zend_string *lower = zend_string_tolower(name);
    return_item(&headers, lower, NULL, return_value);
    zend_string_release(lower);
    zval_ptr_dtor(&headers);
}

OF_REQUEST(header) {
    zend_string *name, *otherwise = NULL;
    PARSE_ARGS("S|S!", &name, &otherwise);
    return_header(name, return_value);
    if (Z_ISNULL_P(return_value) && otherwise) RETURN_STR_COPY(otherwise);
}

OF_REQUEST(hasHeader) {
    zend_string *name;
    PARSE_ARGS("S", &name);
    zval value = {0};
    return_header(name, &value);
    RETVAL_BOOL(!Z_ISUNDEF(value));
    zval_ptr_dtor(&value);
}

OF_REQUEST(cookie) {
    zend_string *name, *otherwise = NULL;
    PARSE_ARGS("S|S!", &name, &otherwise);
    zval cookies;
    parse_cookies(variable("HTTP_COOKIE"), &cookies);
    return_item(&cookies, name, NULL, return_value);
    zval_ptr_dtor(&cookies);
    if (Z_ISNULL_P(return_value) && otherwise) RETURN_STR_COPY(otherwise);
}

static zval *field(struct record *request, int index, void (*make)(zval *)) {
    if (Z_ISUNDEF(request->fields[index])) {
        zval made = {0};
        make(&made);
        record_set(request, index, &made);
    }
    return &request->fields[index];
}

static void make_attributes(zval *attributes) {
    record_new(attributes, classes.Attributes, 0);
}

static void parse_query(zval *query) {
    parse_fields(variable("QUERY_STRING"), strlen(variable("QUERY_STRING")), query);
}

static void return_all_or_item(INTERNAL_FUNCTION_PARAMETERS, int index, void (*make)(zval *)) {
    zend_string *key = NULL;
    zval *otherwise = NULL;
    PARSE_ARGS("|S!z", &key, &otherwise);
    zval *all = field(RECORD, index, make);
    if (key) return return_item(all, key, otherwise, return_value);
    if (!Z_ISUNDEF_P(all)) RETURN_COPY(all);
}

SIMPLE(attributes, RETURN_COPY(field(RECORD, ATTRIBUTES, make_attributes)))

OF_REQUEST(query) {
    return_all_or_item(INTERNAL_FUNCTION_PARAM_PASSTHRU, QUERY, parse_query);
}

OF_REQUEST(payload) {
    return_all_or_item(INTERNAL_FUNCTION_PARAM_PASSTHRU, PAYLOAD, parse_payload);
}

// The files of a form field, or NULL if it has none. The names `photos[]` and `photos` are equivalent.
static zval *files_of(struct record *request, const zend_string *name) {
    size_t length = ZSTR_LEN(name);
    if (length > 2 && strcmp(ZSTR_VAL(name) + length - 2, "[]") == 0) length -= 2;
    return zend_symtable_str_find(Z_ARRVAL_P(field(request, UPLOADS, list_uploads)), ZSTR_VAL(name), length);
}

OF_REQUEST(file) {
    zend_string *name;
    PARSE_ARGS("S", &name);
    zval *files = files_of(RECORD, name);
    if (files) return_item(files, ZSTR_CHAR('0'), NULL, return_value);
}

OF_REQUEST(files) {
    zend_string *name = NULL;
    PARSE_ARGS("|S!", &name);
    zval *wanted = name ? files_of(RECORD, name) : NULL;
    array_init(return_value);
    ZEND_HASH_FOREACH_VAL(Z_ARRVAL_P(field(RECORD, UPLOADS, list_uploads)), zval * files) {
        if (!name || files == wanted) php_array_merge(Z_ARRVAL_P(return_value), Z_ARRVAL_P(files));
    }
    ZEND_HASH_FOREACH_END();
}
