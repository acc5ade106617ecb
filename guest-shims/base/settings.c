#include "base/settings.h"
#include <stdlib.h>
#include <string.h>

host_process_configuration_t settings;
bool is_serving;

char *settings_text(host_types_bytes_t bytes) {
    char *text = strndup((char *)bytes.ptr, bytes.len);
    if (!text) abort();
    return text;
}
