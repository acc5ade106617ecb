// ICU's access to the system: resource bundles in files, and the default locale.
#include "base/settings.h"
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unicode/utypes.h>
#include <unistd.h>

// ICU's `UDataMemory`, whose header is not installed.
struct data_memory {
    const void *functions, *header, *contents;
    UBool is_on_heap;
    void *mapped, *mapping;
    int32_t length;
};

static void *read_whole(int descriptor) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || status.st_size == 0 || status.st_size > INT32_MAX) return NULL;
    char *bytes = malloc(status.st_size);
    for (ssize_t done = 0, count; bytes && done < status.st_size; done += count) {
        if ((count = read(descriptor, bytes + done, status.st_size - done)) > 0) continue;
        free(bytes);
        return NULL;
    }
    return bytes;
}

UBool __wrap_uprv_mapFile_76(struct data_memory *data, const char *path, UErrorCode *status) {
    if (U_FAILURE(*status)) return false;
    *data = (struct data_memory){.length = -1};
    // ICU looks in the working directory for its own data, which is built in.
    int descriptor = strstr(path, "icudt") ? -1 : open(path, O_RDONLY);
    if (descriptor < 0) return false;
    data->header = data->mapped = data->mapping = read_whole(descriptor);
    close(descriptor);
    return data->mapping != NULL;
}

void __wrap_uprv_unmapFile_76(struct data_memory *data) {
    if (!data || !data->mapping) return;
    free(data->mapping);
    data->header = data->mapped = data->mapping = NULL;
}

static const char *tenants_variable(const char *prefix) {
    size_t length = strlen(prefix);
    for (size_t i = 0; i < settings.environment.len; i++) {
        host_types_bytes_t variable = settings.environment.ptr[i];
        if (variable.len <= length || memcmp(variable.ptr, prefix, length) != 0) continue;
        return settings_text((host_types_bytes_t){variable.ptr + length, variable.len - length});
    }
    return NULL;
}

const char *__real_uprv_getDefaultLocaleID_76(void);

// ICU keeps its first answer, so in a server that must not come from a request's `setlocale` or `putenv`.
const char *__wrap_uprv_getDefaultLocaleID_76(void) {
    static const char *name;
    if (!is_serving) return __real_uprv_getDefaultLocaleID_76();
    if (!name) name = tenants_variable("LC_ALL=") ?: tenants_variable("LC_MESSAGES=") ?: tenants_variable("LANG=");
    bool is_plain = !name || strcmp(name, "POSIX") == 0 || (name[0] == 'C' && strcspn(name, ".") == 1);
    return is_plain ? "en_US_POSIX" : name;
}
