#include "extension/http/body.h"
#include "extension/http/fields.h"
#include "sapi/error_handler.h"
#include "sapi/exchange.h"
#include <ext/json/php_json.h>

// The type ends where PHP's own parser ends it. Of several `Content-Type` headers, which the host has joined with
// commas, the first therefore counts.
static bool has_type(const char *ending) {
    const char *type = SG(request_info).content_type;
    size_t length = type ? strcspn(type, ";, \t") : 0, wanted = strlen(ending);
    bool fits = *ending == '+' ? length > wanted : length == wanted;
    return fits && strncasecmp(type + length - wanted, ending, wanted) == 0;
}

static php_stream *open_body(void) {
    return php_stream_open_wrapper("php://input", "rb", REPORT_ERRORS, NULL);
}

zend_string *read_body(void) {
    php_stream *input = open_body();
    zend_string *body = input ? php_stream_copy_to_mem(input, PHP_STREAM_COPY_ALL, false) : NULL;
    if (input) php_stream_close(input);
    return body ? body : ZSTR_EMPTY_ALLOC();
}

// Returns PHP's copy of the whole body, or NULL.
static php_stream *stored_body(void) {
    php_stream *input = open_body();
    if (!input) return NULL;
    for (char chunk[8192]; php_stream_read(input, chunk, sizeof chunk) > 0;);
    php_stream_close(input);
    return SG(request_info).request_body;
}

// PHP's parsers read from the SAPI, whose input is consumed once the body is stored. So the copy is replayed to them.
static void begin_replay(php_stream *body) {
    php_stream_rewind(body);
    SG(read_post_bytes) = 0;
    CURRENT_EXCHANGE->replay = body;
}

static void end_replay(void) {
    // The parser of plain forms stores a second copy, but open `php://input` streams refer to the first.
    if (SG(request_info).request_body != CURRENT_EXCHANGE->replay) php_stream_close(SG(request_info).request_body);
    SG(request_info).request_body = CURRENT_EXCHANGE->replay;
    CURRENT_EXCHANGE->replay = NULL;
}

static bool is_multipart(void) {
    return has_type("multipart/form-data");
}

static bool has_been_parsed(void) {
    return SG(request_info).post_entry && !SG(request_info).content_type_dup;
}

// Where the fields and the files of a multipart body are kept once it has been parsed.
static zval *const parsed[] = {&PG(http_globals)[TRACK_VARS_POST], &PG(http_globals)[TRACK_VARS_FILES]};

// Keeps the two arrays of `pair`, or with NULL two empty ones. `$_POST`, `$_FILES` and `$_REQUEST` do not change.
static void keep_parsed(HashTable *pair) {
    zend_is_auto_global(ZSTR_KNOWN(ZEND_STR_AUTOGLOBAL_REQUEST));
    for (size_t i = 0; i < sizeof parsed / sizeof *parsed; i++) {
        zval_ptr_dtor(parsed[i]);
        ZVAL_ARR(parsed[i], pair ? zend_array_dup(Z_ARRVAL_P(zend_hash_index_find(pair, i))) : zend_new_array(0));
    }
}

bool parse_multipart(void) {
    if (!is_multipart()) return false;
    if (has_been_parsed()) return true;
    php_stream *body = stored_body();
    if (!body) return false;
    if (!SG(request_info).post_entry) sapi_read_post_data();
    keep_parsed(NULL);
    begin_replay(body);
    WITHOUT_ERROR_HANDLER(sapi_handle_post(parsed[0]));
    end_replay();
    return true;
}

static zif_handler parse_body_once;

// `request_parse_body()`, made to work before or after any other reader of the body.
static ZEND_NAMED_FUNCTION(parse_body) {
    if (!CURRENT_EXCHANGE || !exchange_has_client(CURRENT_EXCHANGE)) return parse_body_once(execute_data, return_value);
    bool was_parsed = has_been_parsed();
    php_stream *body = SG(request_info).request_body ? stored_body() : NULL;
    bool is_consumed = was_parsed && !(body && php_stream_seek(body, 0, SEEK_END) == 0 && php_stream_tell(body) > 0);
    if (body) begin_replay(body);
    parse_body_once(execute_data, return_value);
    if (body) end_replay();
    if (!is_multipart() || Z_TYPE_P(return_value) != IS_ARRAY) return;
    if (!was_parsed) keep_parsed(Z_ARRVAL_P(return_value));
    for (size_t i = 0; is_consumed && i < sizeof parsed / sizeof *parsed; i++) {
        if (Z_TYPE_P(parsed[i]) == IS_ARRAY)
            zval_add_ref(zend_hash_index_update(Z_ARRVAL_P(return_value), i, parsed[i]));
    }
}

void body_share_with_php(void) {
    zend_internal_function *function = zend_hash_str_find_ptr(CG(function_table), ZEND_STRL("request_parse_body"));
    parse_body_once = function->handler;
    function->handler = parse_body;
}

void parse_payload(zval *return_value) {
    if (parse_multipart()) RETURN_COPY(&PG(http_globals)[TRACK_VARS_POST]);
    bool is_form = has_type("application/x-www-form-urlencoded");
    if (!is_form && !has_type("application/json") && !has_type("+json")) RETURN_NULL();
    zend_string *body = read_body();
    php_json_error_code scripts_error = JSON_G(error_code);
    if (is_form) parse_fields(ZSTR_VAL(body), ZSTR_LEN(body), return_value);
    if (!is_form) php_json_decode(return_value, ZSTR_VAL(body), ZSTR_LEN(body), true, PHP_JSON_PARSER_DEFAULT_DEPTH);
    JSON_G(error_code) = scripts_error;
    zend_string_release(body);
}
