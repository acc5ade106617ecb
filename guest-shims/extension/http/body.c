#include "extension/http/body.h"
#include "extension/http/fields.h"
#include "sapi/error_handler.h"
#include "sapi/exchange.h"
#include <ext/json/php_json.h>

static bool has_type(const char *ending) {
    const char *type = SG(request_info).content_type;
    size_t length = type ? strcspn(type, "; \t") : 0, wanted = strlen(ending);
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

bool parse_multipart(void) {
    if (!has_type("multipart/form-data")) return false;
    if (SG(request_info).post_entry && !SG(request_info).content_type_dup) return true;
    // PHP's parser reads from the SAPI, whose input may be consumed already. So replay PHP's copy of the body to it.
    php_stream *input = open_body();
    if (!input) return false;
    for (char chunk[8192]; php_stream_read(input, chunk, sizeof chunk) > 0;);
    php_stream_rewind(input);
    if (!SG(request_info).post_entry) sapi_read_post_data();
    zval *const results[] = {&PG(http_globals)[TRACK_VARS_POST], &PG(http_globals)[TRACK_VARS_FILES]};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++) {
        zval_ptr_dtor(results[i]);
        array_init(results[i]);
    }
    CURRENT_EXCHANGE->replay = input;
    WITHOUT_ERROR_HANDLER(sapi_handle_post(results[0]));
    CURRENT_EXCHANGE->replay = NULL;
    php_stream_close(input);
    return true;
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
