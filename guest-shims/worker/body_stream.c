#include "worker/body_stream.h"
#include "worker/request.h"

static zif_handler list_resources;

// The body's stream stores its bytes in an inner stream, in memory or on disk. Both are hidden.
static int drop_if_body(zval *item) {
    php_stream *stream = Z_RES_TYPE_P(item) == php_file_le_stream() ? Z_RES_VAL_P(item) : NULL;
    if (stream && stream->enclosing_stream) stream = stream->enclosing_stream;
    bool is_body = stream && (stream == SG(request_info).request_body || request_is_suspended_with_body(stream));
    return is_body ? ZEND_HASH_APPLY_REMOVE : ZEND_HASH_APPLY_KEEP;
}

static ZEND_NAMED_FUNCTION(list_resources_but_bodies) {
    list_resources(execute_data, return_value);
    if (Z_TYPE_P(return_value) == IS_ARRAY) zend_hash_apply(Z_ARRVAL_P(return_value), drop_if_body);
}

void body_stream_hide(void) {
    zend_internal_function *function = zend_hash_str_find_ptr(CG(function_table), ZEND_STRL("get_resources"));
    list_resources = function->handler;
    function->handler = list_resources_but_bodies;
}

void body_stream_close(void) {
    php_stream *body = SG(request_info).request_body;
    if (!body) return;
    ZEND_HASH_REVERSE_FOREACH_PTR(&EG(regular_list), zend_resource * resource) {
        if (resource == body->res) break;
        php_stream *stream = resource->type == php_file_le_stream() ? resource->ptr : NULL;
        if (stream && strcmp(stream->ops->label, "Input") == 0 && *(php_stream **)stream->abstract == body) {
            zend_list_close(resource);
        }
    }
    ZEND_HASH_FOREACH_END();
    php_stream_close(body);
    SG(request_info).request_body = NULL;
    SG(post_read) = true;
}
