// Finds and keeps gettext's .mo files. glibc would never look at a file twice, and so never see that it has changed.
#include "glibc.h"
#include "names.h"
#include <intl/gettextP.h>

// A request that asks for more combinations of language and domain than this starts its searches again.
enum { MAX_SEARCHES = 256 };

// A file that has existed. It is kept for later requests.
struct catalogue {
    struct catalogue *next;
    struct timespec modified, changed;
    off_t size;
    ino_t inode;
    struct loaded_l10nfile file;
    char path[];
};

// The catalogues of one language and domain, which are the successors of `files`.
struct search {
    struct search *next;
    char *directory, *locale, *domain;
    struct loaded_l10nfile files;
    struct loaded_l10nfile *room_for_successors[MAX_FALLBACKS];
};

static struct catalogue *catalogues;
static struct search *searches;
static int search_count;

void _nl_unload_domain(struct loaded_domain *domain);

static void free_search(struct search *search) {
    free(search->directory);
    free(search->locale);
    free(search->domain);
    free(search);
}

void catalogues_search_again(void) {
    for (struct search *search; (search = searches); search_count--) {
        searches = search->next;
        free_search(search);
    }
}

static void unload(struct loaded_l10nfile *file) {
    if (file->data) _nl_unload_domain((struct loaded_domain *)file->data);
    file->data = NULL;
}

static bool has_room(const struct loaded_domain *domain, const void *start, uint64_t size) {
    return (size_t)((const char *)start - domain->data) + size <= domain->mmap_size;
}

static bool has_all_strings(const struct loaded_domain *domain, const struct string_desc *table) {
    if (!has_room(domain, table, (uint64_t)domain->nstrings * sizeof *table)) return false;
    for (const struct string_desc *string = table; string < table + domain->nstrings; string++) {
        const char *start = domain->data + W(domain->must_swap, string->offset);
        if (!has_room(domain, start, W(domain->must_swap, string->length) + 1ull)) return false;
    }
    return true;
}

// glibc trusts a file's offsets, but a file that is still being uploaded is cut short.
static void load(struct loaded_l10nfile *file, struct binding *binding) {
    unload(file);
    file->decided = 0;
    _nl_load_domain(file, binding);
    const struct loaded_domain *domain = file->data;
    if (domain && !(has_all_strings(domain, domain->orig_tab) && has_all_strings(domain, domain->trans_tab)))
        unload(file);
}

static struct catalogue *catalogue_at(const char *path) {
    for (struct catalogue *catalogue = catalogues; catalogue; catalogue = catalogue->next) {
        if (strcmp(catalogue->path, path) == 0) return catalogue;
    }
    struct catalogue *catalogue = calloc(1, sizeof *catalogue + strlen(path) + 1);
    if (!catalogue) return NULL;
    catalogue->file.filename = strcpy(catalogue->path, path);
    catalogue->next = catalogues;
    return catalogues = catalogue;
}

static bool is_same_time(struct timespec one, struct timespec other) {
    return one.tv_sec == other.tv_sec && one.tv_nsec == other.tv_nsec;
}

// Returns NULL if there is no such file.
static struct loaded_l10nfile *current_file(const char *path, struct binding *binding) {
    struct stat status;
    struct catalogue *catalogue = stat(path, &status) == 0 ? catalogue_at(path) : NULL;
    if (!catalogue) return NULL;
    if (!catalogue->file.data || catalogue->inode != status.st_ino || catalogue->size != status.st_size ||
        !is_same_time(catalogue->modified, status.st_mtim) || !is_same_time(catalogue->changed, status.st_ctim)) {
        catalogue->inode = status.st_ino;
        catalogue->size = status.st_size;
        catalogue->modified = status.st_mtim;
        catalogue->changed = status.st_ctim;
        load(&catalogue->file, binding);
    }
    return &catalogue->file;
}

static void find_files(struct search *search, struct binding *binding) {
    struct fallbacks fallbacks;
    list_fallbacks(search->locale, &fallbacks);
    struct loaded_l10nfile **found = search->files.successor;
    for (int i = 0; i < fallbacks.count; i++) {
        char path[PATH_MAX];
        size_t length = snprintf(path, sizeof path, "%s/%s/%s", search->directory, fallbacks.names[i], search->domain);
        if (length < sizeof path && (*found = current_file(path, binding))) found++;
    }
}

struct loaded_l10nfile *_nl_find_domain(const char *directory, char *locale, const char *domain,
                                        struct binding *binding) {
    for (struct search *search = searches; search; search = search->next) {
        if (!strcmp(search->domain, domain) && !strcmp(search->locale, locale) &&
            !strcmp(search->directory, directory)) {
            return &search->files;
        }
    }
    if (search_count == MAX_SEARCHES) catalogues_search_again();
    struct search *search = malloc(sizeof *search);
    if (!search) return NULL;
    *search = (struct search){searches, strdup(directory), strdup(locale), strdup(domain), .files.decided = 1};
    if (!search->directory || !search->locale || !search->domain) {
        free_search(search);
        return NULL;
    }
    find_files(search, binding);
    searches = search;
    search_count++;
    return &search->files;
}
