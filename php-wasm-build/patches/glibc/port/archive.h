// The built-in locales, in the archive that patches/locales/pack.php writes.
#pragma once
#include <locale/localeinfo.h>

// Returns NULL unless a locale has exactly this name, as `locale -a` gives it. The result is kept for good.
struct __locale_data *archive_load(const char *name, int category);

// Makes a range of items readable. Only the tables of collation and transliteration need it. Returns false for lack of
// memory.
bool archive_unpack(struct __locale_data *data, nl_item first, nl_item last);
