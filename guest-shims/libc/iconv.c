// `iconv` on ICU's converters. wasi-libc's own has few character sets, and neither `//TRANSLIT` nor `//IGNORE`.
#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unicode/ucnv.h>
#include <unicode/ustring.h>
#include <unicode/utrans.h>

#define FAILURE ((size_t)-1)

// The room for one character, or for its transliteration, in any encoding.
enum { MAX_UNITS = 24, MAX_BYTES = 128 };

struct conversion {
    UConverter *from, *to;
    bool transliterates, ignores;
    // Output that is waiting for room in the caller's buffer. Its input is consumed only once it has been delivered.
    char pending[MAX_BYTES];
    size_t pending_length, pending_input;
};

static UConverter *open_converter(const char *name) {
    // Names that ICU lacks or interprets differently from glibc, each with ICU's name for glibc's meaning.
    static const char *const meanings[][2] = {
        {"", "UTF-8"},           {"UTF-16", "UTF-16LE,version=1"}, {"UCS-2", "UTF-16LE"},
        {"UCS-2LE", "UTF-16LE"}, {"UCS-2BE", "UTF-16BE"},          {"UCS-4", "UTF-32BE"},
        {"UCS-4LE", "UTF-32LE"}, {"UCS-4BE", "UTF-32BE"},          {"WCHAR_T", "UTF-32LE"},
    };
    char plain[UCNV_MAX_CONVERTER_NAME_LENGTH];
    strlcpy(plain, name, sizeof plain);
    plain[strcspn(plain, "/")] = '\0';
    name = plain;
    for (size_t i = 0; i < sizeof meanings / sizeof *meanings; i++) {
        if (ucnv_compareNames(plain, meanings[i][0]) == 0) name = meanings[i][1];
    }
    UErrorCode error = U_ZERO_ERROR;
    UConverter *converter = ucnv_open(name, &error);
    ucnv_setToUCallBack(converter, UCNV_TO_U_CALLBACK_STOP, NULL, NULL, NULL, &error);
    ucnv_setFromUCallBack(converter, UCNV_FROM_U_CALLBACK_STOP, NULL, NULL, NULL, &error);
    return converter;
}

iconv_t iconv_open(const char *to, const char *from) {
    struct conversion *conversion = malloc(sizeof *conversion);
    if (!conversion) return (iconv_t)-1;
    *conversion = (struct conversion){.from = open_converter(from),
                                      .to = open_converter(to),
                                      .transliterates = strcasestr(to, "TRANSLIT"),
                                      .ignores = strcasestr(to, "IGNORE")};
    if (conversion->from && conversion->to) return conversion;
    iconv_close(conversion);
    errno = EINVAL;
    return (iconv_t)-1;
}

int iconv_close(iconv_t handle) {
    struct conversion *conversion = handle;
    ucnv_close(conversion->from);
    ucnv_close(conversion->to);
    free(conversion);
    return 0;
}

static bool encode(struct conversion *conversion, const UChar *units, int count, bool is_last) {
    UErrorCode error = U_ZERO_ERROR;
    char *end = conversion->pending;
    ucnv_fromUnicode(conversion->to, &end, end + MAX_BYTES, &units, units + count, NULL, is_last, &error);
    conversion->pending_length = U_SUCCESS(error) ? end - conversion->pending : 0;
    return U_SUCCESS(error);
}

static void transliterate(struct conversion *conversion, UChar units[MAX_UNITS], int32_t count) {
    static UTransliterator *to_ascii;
    UErrorCode error = U_ZERO_ERROR;
    if (!to_ascii) to_ascii = utrans_openU(u"Latin-ASCII", -1, UTRANS_FORWARD, NULL, 0, NULL, &error);
    if (*units == u'€') count = u_strlen(u_strcpy(units, u"EUR"));
    int32_t limit = count;
    utrans_transUChars(to_ascii, units, &count, MAX_UNITS, 0, &limit, &error);
    if (U_FAILURE(error) || !encode(conversion, units, count, false)) encode(conversion, u"?", 1, false);
}

// Converts the next character into `pending`, or skips it under `//IGNORE`. Returns 0 or a value for errno.
static int convert_one(struct conversion *conversion, const char *input, size_t length) {
    UChar units[MAX_UNITS], *end = units;
    UErrorCode error = U_ZERO_ERROR;
    const char *next = input;
    while (end == units && U_SUCCESS(error) && next < input + length) {
        ucnv_toUnicode(conversion->from, &end, units + MAX_UNITS, &next, next + 1, NULL, false, &error);
    }
    conversion->pending_input = next - input;
    if (U_FAILURE(error)) return conversion->ignores ? 0 : EILSEQ;
    if (end == units) return ucnv_toUCountPending(conversion->from, &error) > 0 ? EINVAL : 0;
    if (encode(conversion, units, end - units, false)) return 0;
    if (conversion->transliterates) transliterate(conversion, units, end - units);
    return conversion->transliterates || conversion->ignores ? 0 : EILSEQ;
}

static bool deliver(struct conversion *conversion, char **output, size_t *room) {
    if (conversion->pending_length > *room) {
        errno = E2BIG;
        return false;
    }
    memcpy(*output, conversion->pending, conversion->pending_length);
    *output += conversion->pending_length;
    *room -= conversion->pending_length;
    conversion->pending_length = 0;
    return true;
}

size_t iconv(iconv_t handle, char **restrict input, size_t *restrict left, char **restrict output,
             size_t *restrict room) {
    struct conversion *conversion = handle;
    if (!input || !*input) {
        // A pending character's input was never consumed, so a reset drops it.
        if (conversion->pending_input > 0 || conversion->pending_length == 0) encode(conversion, u"", 0, true);
        conversion->pending_input = 0;
        ucnv_resetToUnicode(conversion->from);
        if (!output || !*output) conversion->pending_length = 0;
        return conversion->pending_length == 0 || deliver(conversion, output, room) ? 0 : FAILURE;
    }
    while (*left > 0) {
        bool is_pending = conversion->pending_length > 0 && conversion->pending_input <= *left;
        int error = is_pending ? 0 : convert_one(conversion, *input, *left);
        if (error) {
            // The caller may call again with the rest of the character.
            ucnv_resetToUnicode(conversion->from);
            errno = error;
            return FAILURE;
        }
        if (!deliver(conversion, output, room)) return FAILURE;
        *input += conversion->pending_input;
        *left -= conversion->pending_input;
    }
    return 0;
}
