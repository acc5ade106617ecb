#include "extension/page_cache.h"
#include "base/errors.h"
#include "extension/classes.h"

PHP_FUNCTION(kraal_page_cache_purge) {
    char *pattern = "*";
    size_t length = 1;
    PARSE_ARGS("|s", &pattern, &length);
    if (!host_pagecache_purge(BYTES(pattern, length))) {
        zend_argument_value_error(1, "must be a path or a URL, which may end in *");
    }
}

PHP_FUNCTION(kraal_page_cache_keep) {
    zend_long seconds, stale_seconds = 0;
    PARSE_ARGS("l|l", &seconds, &stale_seconds);
    if (seconds < 0 || stale_seconds < 0) {
        return zend_argument_value_error(seconds < 0 ? 1 : 2, "must be greater than or equal to 0");
    }
    RETURN_BOOL(host_pagecache_keep(MIN(seconds, UINT32_MAX), MIN(stale_seconds, UINT32_MAX)));
}

// WordPress requires this file once it can take hooks, however it was started, and before it loads any plugin.
static bool is_default_filters(const zend_string *path) {
    static const char end[] = "/wp-includes/default-filters.php";
    size_t length = sizeof end - 1;
    return path && ZSTR_LEN(path) >= length && memcmp(ZSTR_VAL(path) + ZSTR_LEN(path) - length, end, length) == 0;
}

static void run_wordpress_hooks(void) {
    host_types_bytes_t given;
    host_pagecache_wordpress_hooks(&given);
    // The copy is on PHP's heap, which is freed even if the code bails out.
    zend_string *code = given.len > 0 ? zend_string_init((char *)given.ptr, given.len, false) : NULL;
    host_types_bytes_free(&given);
    if (!code) return;
    zend_eval_stringl(ZSTR_VAL(code), ZSTR_LEN(code), NULL, "Kraal's page cache");
    zend_string_release(code);
}

static typeof(zend_compile_file) compile_file_inner;

// Precompiling a script, which must run nothing, counts as an `include`.
static zend_op_array *compile_after_hooks(zend_file_handle *file, int type) {
    if (type == ZEND_REQUIRE && EG(current_execute_data) && is_default_filters(file->filename)) {
        run_wordpress_hooks();
        if (EG(exception)) return NULL;
    }
    return compile_file_inner(file, type);
}

void page_cache_watch_for_wordpress(void) {
    compile_file_inner = zend_compile_file;
    zend_compile_file = compile_after_hooks;
}
