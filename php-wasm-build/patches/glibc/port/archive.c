#include "archive.h"
#include <zlib.h>

struct locale {
    char name[32];
    // Where each category's file begins in the archive. Its items follow, but not at once, since files share them.
    uint32_t files[__LC_LAST];
};

// The locales are sorted by name.
extern const struct archive {
    uint32_t count, packed_start, size;
    struct locale locales[];
} locale_archive;

struct packed_item {
    uint32_t size, packed_size;
    // What was done to the item to make it compress well.
    enum : uint32_t { UNFILTERED, DIFFERENCES_OF_WORDS, DIFFERENCES_OF_WEIGHTS } filter;
    uint8_t bytes[];
};

static int compare_with_locale(const void *name, const void *locale) {
    return strcmp(name, ((const struct locale *)locale)->name);
}

struct __locale_data *archive_load(const char *name, int category) {
    static struct loaded {
        struct loaded *next;
        struct __locale_data *data;
    } *all_loaded;

    const struct locale *locale =
        bsearch(name, locale_archive.locales, locale_archive.count, sizeof *locale, compare_with_locale);
    if (!locale) return NULL;
    const char *file = (const char *)&locale_archive + locale->files[category];
    for (struct loaded *loaded = all_loaded; loaded; loaded = loaded->next) {
        if (loaded->data->filedata == file) return loaded->data;
    }
    struct loaded *loaded = malloc(sizeof *loaded);
    size_t size = locale_archive.size - locale->files[category];
    if (!loaded || !(loaded->data = _nl_intern_locale_data(category, file, size))) {
        free(loaded);
        return NULL;
    }
    loaded->next = all_loaded;
    all_loaded = loaded;
    return loaded->data;
}

static void restore_words(uint32_t *words, size_t count) {
    for (size_t i = 1; i < count; i++) words[i] += words[i - 1];
}

// Each character has a weight for each level of comparison, as a length and that many bytes.
static void restore_weights(uint8_t *bytes, size_t size, uint32_t levels) {
    uint8_t previous[levels][UINT8_MAX];
    memset(previous, 0, sizeof previous);
    for (size_t at = 0, level = 0; at < size; level = (level + 1) % levels) {
        size_t length = bytes[at++];
        for (size_t i = 0; i < length && at < size; i++, at++) bytes[at] = previous[level][i] += bytes[at];
    }
}

bool archive_unpack(struct __locale_data *data, nl_item first, nl_item last) {
    for (int index = _NL_ITEM_INDEX(first); index <= _NL_ITEM_INDEX(last); index++) {
        uintptr_t offset = (uintptr_t)data->values[index].string - (uintptr_t)&locale_archive;
        if (offset < locale_archive.packed_start || offset >= locale_archive.size) continue;
        const struct packed_item *item = (const void *)data->values[index].string;
        uLongf size = item->size;
        void *bytes = malloc(size);
        if (!bytes || uncompress(bytes, &size, item->bytes, item->packed_size) != Z_OK) {
            free(bytes);
            return false;
        }
        if (item->filter == DIFFERENCES_OF_WORDS) restore_words(bytes, size / sizeof(uint32_t));
        if (item->filter == DIFFERENCES_OF_WEIGHTS) {
            restore_weights(bytes, size, data->values[_NL_ITEM_INDEX(_NL_COLLATE_NRULES)].word);
        }
        data->values[index].string = bytes;
    }
    return true;
}
