#include "worker/globals/globals.h"
#include <locale.h>

#define SAVE_FRESH(name, global) memcpy(&globals->fresh.name, &(global), sizeof(global));
#define SAVE_INHERITED(name, global) memcpy(&globals->inherited.name, &(global), sizeof(global));
#define LOAD_FRESH(name, global) memcpy(&(global), &globals->fresh.name, sizeof(global));
#define LOAD_INHERITED(name, global) memcpy(&(global), &globals->inherited.name, sizeof(global));

#define SWAP(one, other)                            \
    do {                                            \
        typeof(one) scratch;                        \
        memcpy(&scratch, &(one), sizeof scratch);   \
        memcpy(&(one), &(other), sizeof scratch);   \
        memcpy(&(other), &scratch, sizeof scratch); \
    } while (0)
#define SWAP_WITH_SCRIPT(name, global) SWAP(script->inherited.name, global);

enum { SESSION_HANDLER_COUNT = sizeof PS(mod_user_names) / sizeof(zval) };

char locale_name[MAX_COMPOSITE_LOCALE_NAME];

// `$_ENV` is not listed, because all requests share it.
static const char *const superglobal_names[SUPERGLOBAL_COUNT] = {
    "_GET", "_POST", "_COOKIE", "_FILES", "_SERVER", "_REQUEST", "_SESSION",
};
static zend_string *superglobal_keys[SUPERGLOBAL_COUNT];

static struct globals *script;
// Whose globals are in use; NULL once a request has ended.
static struct globals *loaded;

void globals_adopt_script(struct globals *globals) {
    loaded = script = globals;
    process_state_keep();
    for (int i = 0; i < SUPERGLOBAL_COUNT; i++) {
        superglobal_keys[i] = zend_string_init_interned(superglobal_names[i], strlen(superglobal_names[i]), false);
    }
}

struct globals *globals_of_script(void) {
    return script;
}

static void note_locale(void) {
    if (BG(locale_changed)) strlcpy(locale_name, setlocale(LC_ALL, NULL), sizeof locale_name);
}

static void save(struct globals *globals) {
    note_locale();
    FRESH_GLOBALS(SAVE_FRESH)
    INHERITED_GLOBALS(SAVE_INHERITED)
    for (int i = 0; i < SUPERGLOBAL_COUNT; i++) {
        zval *value = zend_hash_find(&EG(symbol_table), superglobal_keys[i]);
        ZVAL_UNDEF(&globals->superglobals[i]);
        if (!value) continue;
        ZVAL_COPY(&globals->superglobals[i], value);
        zend_hash_del(&EG(symbol_table), superglobal_keys[i]);
    }
}

// Between a save and a load, the globals still hold the saved request's values. Clear those that would make an ini
// handler refuse a change or free something.
static void reset_for_ini_handlers(void) {
    PS(session_status) = php_session_none;
    PS(set_handler) = true;
    date_globals.timezone = NULL;
    EG(current_execute_data) = NULL;
}

static void load(struct globals *globals) {
    bool other_locale = BG(locale_changed);
    FRESH_GLOBALS(LOAD_FRESH)
    INHERITED_GLOBALS(LOAD_INHERITED)
    for (int i = 0; i < SUPERGLOBAL_COUNT; i++) {
        if (Z_ISUNDEF(globals->superglobals[i])) continue;
        zend_hash_update(&EG(symbol_table), superglobal_keys[i], &globals->superglobals[i]);
    }
    if (BG(locale_changed) || other_locale) {
        setlocale(LC_ALL, BG(locale_changed) ? locale_name : "C");
        if (!BG(locale_changed)) zend_reset_lc_ctype_locale();
        zend_update_current_locale();
    }
    // Files may have changed while others ran.
    php_clear_stat_cache(false, NULL, 0);
}

void globals_resume(struct globals *owner) {
    if (loaded == owner) return;
    if (loaded) save(loaded);
    reset_for_ini_handlers();
    if (loaded) ini_suspend(&loaded->ini, loaded->fresh.modified_ini);
    if (loaded) process_state_suspend(&loaded->process_state);
    ini_resume(&owner->ini, owner->fresh.modified_ini);
    process_state_resume(&owner->process_state);
    load(owner);
    loaded = owner;
}

static void *copy_of(const void *bytes, size_t size) {
    return bytes ? memcpy(emalloc(size), bytes, size) : NULL;
}

// Returns NULL for a context with no options, which is the usual case. PHP creates an empty one on demand.
static php_stream_context *copy_of_context(php_stream_context *original) {
    if (!original || zend_hash_num_elements(Z_ARRVAL(original->options)) == 0) return NULL;
    php_stream_context *copy = php_stream_context_alloc();
    zval_ptr_dtor(&copy->options);
    ZVAL_COPY(&copy->options, &original->options);
    return copy;
}

// A script that collects libxml's errors has a list for them. Each request gets an empty one.
static zend_llist *empty_list_like(const zend_llist *original) {
    if (!original) return NULL;
    zend_llist *list = emalloc(sizeof *list);
    zend_llist_init(list, original->size, original->dtor, false);
    return list;
}

// Takes references to, or copies of, the inherited values that own memory.
static void retain_inherited(struct inherited_globals *inherited) {
    Z_TRY_ADDREF(inherited->error_handler);
    Z_TRY_ADDREF(inherited->exception_handler);
    for (int i = 0; i < SESSION_HANDLER_COUNT; i++) Z_TRY_ADDREF(((zval *)&inherited->session_handler)[i]);
    if (inherited->session_handler_class) zend_string_addref(inherited->session_handler_class);
    if (inherited->ctype_locale) zend_string_addref(inherited->ctype_locale);
    text_domains_copy(&inherited->text_domain, &inherited->text_domain_bindings);
    if (inherited->time_zone) inherited->time_zone = estrdup(inherited->time_zone);
    inherited->mb_detect_order = copy_of(inherited->mb_detect_order, inherited->mb_detect_order_size * sizeof(void *));
    inherited->default_context = copy_of_context(inherited->default_context);
    inherited->xml_errors = empty_list_like(inherited->xml_errors);
    Z_TRY_ADDREF(inherited->xml_context);
    if (ZEND_FCC_INITIALIZED(inherited->xml_entity_loader)) zend_fcc_addref(&inherited->xml_entity_loader);
    // A URL rewriter's list of tags is a setting. The rest of it is per-request state.
    inherited->session_rewriter = (url_adapt_state_ex_t){.type = 1, .tags = inherited->session_rewriter.tags};
    inherited->output_rewriter = (url_adapt_state_ex_t){.tags = inherited->output_rewriter.tags};
}

void globals_begin(struct globals *request, bool settings_persist) {
    // The script does not run during a request, so its saved globals can be copied.
    if (loaded == script) {
        save(script);
        loaded = NULL;
    }
    memset(request, 0, sizeof *request);
    request->inherited = script->inherited;
    if (!settings_persist) process_state_begin(&request->process_state);
    retain_inherited(&request->inherited);
    catalogues_search_again();
    zend_stack_init(&request->fresh.error_handlers, sizeof(zval));
    zend_stack_init(&request->fresh.error_handler_levels, sizeof(int));
    zend_stack_init(&request->fresh.exception_handlers, sizeof(zval));
    globals_resume(request);
}

static void release_value(zval *value) {
    zval released = *value;
    ZVAL_UNDEF(value);
    zval_ptr_dtor(&released);
}

static void release_string(zend_string **string) {
    if (*string) zend_string_release(*string);
    *string = NULL;
}

#define RELEASE_MEMORY(pointer) ((pointer) ? efree(pointer), (pointer) = NULL : NULL)

// The session is over when its request is, so `$_SESSION`, which is listed last, is left out.
static void leave_superglobals_to_script(void) {
    for (int i = 0; i < SUPERGLOBAL_COUNT - 1; i++) {
        release_value(&script->superglobals[i]);
        zval *value = zend_hash_find(&EG(symbol_table), superglobal_keys[i]);
        if (value) ZVAL_COPY_DEREF(&script->superglobals[i], value);
    }
}

// Makes the request's settings the script's. The request gets the script's old values in exchange, and frees them.
static void persist_in_script(enum persistence persistence) {
    if (persistence == PERSIST_NOTHING) return;
    leave_superglobals_to_script();
    note_locale();
    SETTING_GLOBALS(SWAP_WITH_SCRIPT)
    if (persistence == PERSIST_SETTINGS_AND_HANDLERS) {
        HANDLER_GLOBALS(SWAP_WITH_SCRIPT)
    }
    // libc still has the request's locale, so the next `load` must not assume that it has the default.
    BG(locale_changed) |= script->inherited.locale_changed;
    ini_keep();
}

static void release_handlers(zend_stack *handlers) {
    for (zval *top; (top = zend_stack_top(handlers));) {
        zval handler = *top;
        zend_stack_del_top(handlers);
        zval_ptr_dtor(&handler);
    }
}

void globals_release(enum persistence persistence) {
    PHP_RSHUTDOWN(url_scanner_ex)(MODULE_PERSISTENT, 0);
    persist_in_script(persistence);
    session_module_entry.request_shutdown_func(MODULE_PERSISTENT, session_module_entry.module_number);
    filter_module_entry.request_shutdown_func(MODULE_PERSISTENT, filter_module_entry.module_number);
    php_zlib_module_entry.request_shutdown_func(MODULE_PERSISTENT, php_zlib_module_entry.module_number);
    libxml_module_entry.request_shutdown_func(MODULE_PERSISTENT, libxml_module_entry.module_number);
    release_value(&XML_G(stream_context));
    for (int i = 0; i < SUPERGLOBAL_COUNT; i++) zend_hash_del(&EG(symbol_table), superglobal_keys[i]);
    for (size_t i = 0; i < sizeof PG(http_globals) / sizeof(zval); i++) release_value(&PG(http_globals)[i]);
    release_value(&SG(callback_func));
    release_value(&BG(last_http_headers));
    release_value(&EG(user_error_handler));
    release_value(&EG(user_exception_handler));
    release_handlers(&EG(user_error_handlers));
    release_handlers(&EG(user_exception_handlers));
}

static void release_table(HashTable *table) {
    if (!table) return;
    zend_hash_destroy(table);
    FREE_HASHTABLE(table);
}

void globals_end(struct globals *request) {
    process_state_end(&request->process_state);
    // Without this, PHP refuses to go back to a save handler that the script has set.
    PS(set_handler) = true;
    zend_ini_deactivate();
    zend_stack_destroy(&EG(user_error_handlers));
    zend_stack_destroy(&EG(user_error_handlers_error_reporting));
    zend_stack_destroy(&EG(user_exception_handlers));
    if (FG(default_context)) zend_list_delete(FG(default_context)->res);
    release_table(EG(in_autoload));
    release_table(FG(wrapper_errors));
    release_string(&PG(last_error_message));
    release_string(&PG(last_error_file));
    release_string(&BG(strtok_string));
    release_string(&BG(ctype_string));
    text_domains_reset();
    RELEASE_MEMORY(date_globals.timezone);
    RELEASE_MEMORY(MBSTRG(current_detect_order_list));
    RELEASE_MEMORY(MyG(error_msg));
    if (XML_G(error_list)) zend_llist_destroy(XML_G(error_list));
    RELEASE_MEMORY(XML_G(error_list));
    smart_str_free(&XML_G(error_buffer));
    xmlResetLastError();
    intl_error_reset(NULL);
    gmp_module_entry.request_shutdown_func(MODULE_PERSISTENT, gmp_module_entry.module_number);
    if (date_globals.last_errors) timelib_error_container_dtor(date_globals.last_errors);
    // If a fatal error interrupted `globals_release`, leak these values so that the next request cannot see them.
    for (int i = 0; i < SUPERGLOBAL_COUNT; i++) {
        zval *value = zend_hash_find(&EG(symbol_table), superglobal_keys[i]);
        if (!value) continue;
        ZVAL_NULL(value);
        zend_hash_del(&EG(symbol_table), superglobal_keys[i]);
    }
    loaded = NULL;
}
