// Names of locales, of the form `language_TERRITORY.codeset@modifier`.
#pragma once

enum { MAX_FALLBACKS = 12 };

// The names to try for a locale, from the most specific, as glibc tries them for its own files and for catalogues.
struct fallbacks {
    int count;
    char names[MAX_FALLBACKS][NAME_MAX + 1];
    // Empty if the locale's name has none.
    char codeset[NAME_MAX + 1];
};

void list_fallbacks(const char *name, struct fallbacks *fallbacks);
