#include "worker/globals/process_state.h"
#include <ext/standard/basic_functions.h>
#include <sys/stat.h>

// PHP's `putenv_entry`, which no header declares.
struct variable {
    // `NAME=value`, or only the name if the variable is unset.
    char *setting;
    // NULL if the variable was not set before.
    char *previous_setting;
    zend_string *name;
};

static char scripts_directory[PATH_MAX];
static mode_t scripts_umask;

void process_state_keep(void) {
    getcwd(scripts_directory, sizeof scripts_directory);
    umask(scripts_umask = umask(0));
}

void process_state_begin(struct process_state *request) {
    *request = (struct process_state){.is_private = true, .umask = scripts_umask};
    zend_hash_init(&request->environment, 1, NULL, BG(putenv_ht).pDestructor, false);
}

static void swap_records(struct process_state *request) {
    HashTable other = BG(putenv_ht);
    BG(putenv_ht) = request->environment;
    request->environment = other;
}

static void apply(const struct variable *variable, char *setting) {
    if (setting && strchr(setting, '=')) {
        putenv(setting);
    } else {
        unsetenv(ZSTR_VAL(variable->name));
    }
}

void process_state_suspend(struct process_state *request) {
    if (!request->is_private) return;
    request->umask = umask(scripts_umask);
    char directory[PATH_MAX];
    if (strcmp(getcwd(directory, sizeof directory), scripts_directory) != 0) {
        request->directory = pestrdup(directory, true);
        chdir(scripts_directory);
    }
    ZEND_HASH_FOREACH_PTR(&BG(putenv_ht), struct variable * variable) {
        apply(variable, variable->previous_setting);
    }
    ZEND_HASH_FOREACH_END();
    swap_records(request);
}

void process_state_resume(struct process_state *request) {
    if (!request->is_private) return;
    umask(request->umask);
    if (request->directory) chdir(request->directory);
    free(request->directory);
    request->directory = NULL;
    swap_records(request);
    ZEND_HASH_FOREACH_PTR(&BG(putenv_ht), struct variable * variable) {
        apply(variable, variable->setting);
    }
    ZEND_HASH_FOREACH_END();
}

void process_state_end(struct process_state *request) {
    if (!request->is_private) return;
    process_state_suspend(request);
    free(request->directory);
    zend_hash_destroy(&request->environment);
}
