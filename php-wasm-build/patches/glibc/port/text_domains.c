// Copies and frees what `textdomain`, `bindtextdomain` and `bind_textdomain_codeset` have set.
#include "glibc.h"
#include <intl/gettextP.h>

static void *or_abort(void *memory) {
    if (!memory) abort();
    return memory;
}

// glibc's constant for the default is the one value that is not allocated.
static char *copy_of(const char *text, const char *constant) {
    return text == constant ? (char *)text : or_abort(strdup(text));
}

void text_domains_copy(const char **current, struct binding **bindings) {
    *current = copy_of(*current, _nl_default_default_domain);
    for (struct binding **link = bindings; *link; link = &(*link)->next) {
        size_t size = sizeof **link + strlen((*link)->domainname) + 1;
        struct binding *copy = or_abort(malloc(size));
        memcpy(copy, *link, offsetof(struct binding, domainname));
        strcpy(copy->domainname, (*link)->domainname);
        copy->dirname = copy_of(copy->dirname, _nl_default_dirname);
        copy->codeset = copy_of(copy->codeset, NULL);
        *link = copy;
    }
}

void text_domains_reset(void) {
    if (_nl_current_default_domain != _nl_default_default_domain) {
        free((char *)_nl_current_default_domain);
        _nl_current_default_domain = _nl_default_default_domain;
    }
    for (struct binding *binding; (binding = _nl_domain_bindings); free(binding)) {
        _nl_domain_bindings = binding->next;
        if (binding->dirname != _nl_default_dirname) free(binding->dirname);
        free(binding->codeset);
    }
}
