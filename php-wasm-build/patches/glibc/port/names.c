#include "names.h"
#include <intl/loadinfo.h>

static const char *without_alias(const char *name) {
    static const char *const aliases[][2] = {
#include "aliases.inc"
    };
    for (size_t i = 0; i < sizeof aliases / sizeof *aliases; i++) {
        if (__strcasecmp_l(name, aliases[i][0], _nl_C_locobj_ptr) == 0) return aliases[i][1];
    }
    return name;
}

void list_fallbacks(const char *name, struct fallbacks *fallbacks) {
    char parts[NAME_MAX + 1];
    const char *language, *modifier, *territory, *codeset, *normalized;
    fallbacks->count = 0;
    if (strlcpy(parts, without_alias(name), sizeof parts) >= sizeof parts) return;
    int present = _nl_explode_name(parts, &language, &modifier, &territory, &codeset, &normalized);
    if (present < 0) return;
    strcpy(fallbacks->codeset, codeset ?: "");

#define PART(bit, separator, text) kept &(bit) ? separator : "", kept &(bit) ? text : ""
    for (int kept = present; kept >= 0; kept--) {
        if (kept & ~present || (kept & XPG_CODESET && kept & XPG_NORM_CODESET)) continue;
        snprintf(fallbacks->names[fallbacks->count++], sizeof *fallbacks->names, "%s%s%s%s%s%s%s%s%s", language,
                 PART(XPG_TERRITORY, "_", territory), PART(XPG_CODESET, ".", codeset),
                 PART(XPG_NORM_CODESET, ".", normalized), PART(XPG_MODIFIER, "@", modifier));
    }
    if (present & XPG_NORM_CODESET) free((char *)normalized);
}
