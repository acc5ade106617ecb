#include "sapi/user_ini.h"
#include <php_ini.h>

struct folder {
    HashTable directives;
    time_t expires;
};

// The cached directives of each folder from which a script has run, by path.
static HashTable folders;

static void read_files(struct folder *folder, char *path, const char *root) {
    zend_hash_clean(&folder->directives);
    size_t root_length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    char *slash = strncmp(path, root, root_length) == 0 && path[root_length] == '/' ? path + root_length : NULL;
    for (; slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        php_parse_user_ini_file(path, PG(user_ini_filename), &folder->directives);
        *slash = '/';
    }
    php_parse_user_ini_file(path, PG(user_ini_filename), &folder->directives);
    for (size_t i = settings.ini.len - settings.fixed_ini; i < settings.ini.len; i++) {
        zend_hash_str_del(&folder->directives, (char *)settings.ini.ptr[i].f0.ptr, settings.ini.ptr[i].f0.len);
    }
}

// The host has left out the directives that the operator has set.
void user_ini_apply_htaccess(const struct exchange *exchange) {
    for (char *name = NULL, *value; exchange_next_directive(exchange, &name, &value);) {
        zend_string *key = zend_string_init(name, strlen(name), false);
        zend_alter_ini_entry_chars(key, value, strlen(value), PHP_INI_PERDIR, PHP_INI_STAGE_HTACCESS);
        zend_string_release(key);
    }
}

int user_ini_activate(void) {
    if (settings.worker.is_some || !CURRENT_EXCHANGE || !PG(user_ini_filename) || !*PG(user_ini_filename))
        return SUCCESS;
    if (!folders.nTableSize) zend_hash_init(&folders, 8, NULL, NULL, true);
    char *path = estrdup(SG(request_info).path_translated);
    size_t length = zend_dirname(path, strlen(path));
    struct folder *folder = zend_hash_str_find_ptr(&folders, path, length);
    if (!folder) {
        folder = zend_hash_str_add_new_ptr(&folders, path, length, pecalloc(1, sizeof *folder, true));
        zend_hash_init(&folder->directives, 0, NULL, config_zval_dtor, true);
    }
    time_t now = sapi_get_request_time();
    if (now >= folder->expires) {
        read_files(folder, path, exchange_variable(CURRENT_EXCHANGE, "DOCUMENT_ROOT"));
        folder->expires = now + PG(user_ini_cache_ttl);
    }
    efree(path);
    php_ini_activate_config(&folder->directives, PHP_INI_PERDIR, PHP_INI_STAGE_HTACCESS);
    return SUCCESS;
}
