#include "sapi/output_buffer.h"
#include <php.h>

#include <ext/standard/head.h>

// Returns NULL if the script has ended the buffer. With `output_buffering = On` it is meant to hold the whole page.
static php_output_handler *find_buffer(void) {
    if (PG(output_buffering) <= 1 || !OG(active) || OG(running)) return NULL;
    php_output_handler *lowest = *(php_output_handler **)zend_stack_base(&OG(handlers));
    bool is_plain = zend_string_equals_literal(lowest->name, "default output handler");
    return is_plain && lowest->size == (size_t)PG(output_buffering) ? lowest : NULL;
}

void output_buffer_drain(void) {
    php_output_handler *buffer = find_buffer();
    if (!buffer || buffer->buffer.used == 0) return;
    // This can run a header callback, which may write to the buffer or end it.
    bool has_body = php_header();
    if (!(buffer = find_buffer())) return;
    size_t length = buffer->buffer.used;
    buffer->buffer.used = 0;
    if (has_body) php_output_write_unbuffered(buffer->buffer.data, length);
}

void output_buffer_bypass(void) {
    php_output_handler *buffer = find_buffer();
    if (buffer) buffer->size = 1;
}

static zif_handler implicit_flush_own;

static ZEND_NAMED_FUNCTION(implicit_flush_and_bypass) {
    implicit_flush_own(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    if (OG(flags) & PHP_OUTPUT_IMPLICITFLUSH) output_buffer_bypass();
}

void output_buffer_install(void) {
    zend_internal_function *function = zend_hash_str_find_ptr(CG(function_table), ZEND_STRL("ob_implicit_flush"));
    if (!function) return;
    implicit_flush_own = function->handler;
    function->handler = implicit_flush_and_bypass;
}
