#include "base/settings.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

host_process_configuration_t settings;

char *settings_text(host_types_bytes_t bytes) {
    char *text = strndup((char *)bytes.ptr, bytes.len);
    if (!text) abort();
    return text;
}

void settings_load(void) {
    host_process_settings(&settings);
    for (size_t i = 0; i < settings.environment.len; i++) putenv(settings_text(settings.environment.ptr[i]));
    chdir(settings_text(settings.working_directory));
}
