// Registers with the host the temporary files that PHP removes by itself: uploads, `tmpfile()` and `php://temp`. An
// instance that traps runs no more code, so only the host can remove them then.
#include "base/errors.h"
#include <php.h>
#include <php_open_temporary_file.h>

// The linker sends PHP's calls here.
int __real_php_open_temporary_fd_ex(const char *folder, const char *prefix, zend_string **path, uint32_t flags);

int __wrap_php_open_temporary_fd_ex(const char *folder, const char *prefix, zend_string **path, uint32_t flags) {
    int descriptor = __real_php_open_temporary_fd_ex(folder, prefix, path, flags);
    // Only `tempnam()` passes this flag, and its file is the only one that a script keeps.
    bool is_kept = flags & PHP_TMP_FILE_OPEN_BASEDIR_CHECK_ON_EXPLICIT_DIR;
    if (descriptor >= 0 && path && !is_kept) {
        // If the host declines, the file is as usable as before, and PHP still removes it in the ordinary way.
        host_types_error_t error;
        host_files_remove_at_exit(TEXT(ZSTR_VAL(*path)), &error);
    }
    return descriptor;
}
