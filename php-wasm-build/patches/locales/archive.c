// The locales, as read-only data.
_Alignas(4) const unsigned char locale_archive[] = {
#embed "archive.bin"
};
