// The one function of OpenLDAP's LDIF reader that the rest of its client calls.
#include <lber.h>

static bool is_visible(char letter) {
    return letter > ' ' && letter <= '~';
}

// Whether LDIF would have to encode the text, which ends in a zero byte, as Base64.
int ldif_is_not_printable(const char *text, ber_len_t length) {
    if (!text || length == 0) return -1;
    if (!is_visible(text[0]) || text[0] == ':' || text[0] == '<' || !is_visible(text[length - 1])) return 1;
    while (*text == ' ' || is_visible(*text)) text++;
    return *text != '\0';
}
