#include "standalone/descriptors.h"
#include "base/errors.h"
#include <stdlib.h>
#include <sys/select.h>

// Each entry is WASI's number plus one, so that 0 means closed.
static __wasi_fd_t table[FD_SETSIZE] = {1, 2, 3};

__wasi_fd_t to_wasi(uint32_t descriptor) {
    return (descriptor < FD_SETSIZE ? table[descriptor] : 0) - 1;
}

bool succeeds(__wasi_errno_t result, host_types_error_t *error) {
    if (result != 0) *error = error_of(result == __WASI_ERRNO_NOTCAPABLE ? EACCES : result);
    return result == 0;
}

static __wasi_errno_t close_unless_used(__wasi_fd_t file) {
    for (int i = 0; i < FD_SETSIZE; i++) {
        if (to_wasi(i) == file) return 0;
    }
    return __wasi_fd_close(file);
}

bool allocate_descriptor(__wasi_fd_t opened, uint32_t *descriptor, host_types_error_t *error) {
    for (*descriptor = 0; *descriptor < FD_SETSIZE; ++*descriptor) {
        if (!table[*descriptor]) return table[*descriptor] = opened + 1;
    }
    close_unless_used(opened);
    return succeeds(EMFILE, error);
}

bool host_descriptors_duplicate(uint32_t original, uint32_t *copy, host_types_error_t *error) {
    return succeeds(to_wasi(original) < 0 ? EBADF : 0, error) && allocate_descriptor(to_wasi(original), copy, error);
}

bool host_descriptors_close(uint32_t descriptor, host_types_error_t *error) {
    __wasi_fd_t file = to_wasi(descriptor);
    if (file < 0) return succeeds(EBADF, error);
    table[descriptor] = 0;
    return succeeds(close_unless_used(file), error);
}

bool host_descriptors_is_terminal(uint32_t descriptor) {
    __wasi_fdstat_t status;
    return __wasi_fd_fdstat_get(to_wasi(descriptor), &status) == 0 &&
           status.fs_filetype == __WASI_FILETYPE_CHARACTER_DEVICE;
}

static bool read_from(uint32_t descriptor, uint32_t limit, uint64_t *offset, host_types_bytes_t *data,
                      host_types_error_t *error) {
    __wasi_iovec_t room = {.buf_len = limit < MAX_TRANSFER ? limit : MAX_TRANSFER};
    if (!(data->ptr = room.buf = malloc(room.buf_len))) return succeeds(ENOMEM, error);
    __wasi_errno_t result = offset ? __wasi_fd_pread(to_wasi(descriptor), &room, 1, *offset, &data->len)
                                   : __wasi_fd_read(to_wasi(descriptor), &room, 1, &data->len);
    if (result != 0 || data->len == 0) free(data->ptr);
    return succeeds(result, error);
}

bool host_descriptors_read(uint32_t source, uint32_t limit, host_types_bytes_t *data, host_types_error_t *error) {
    return read_from(source, limit, NULL, data, error);
}

bool host_files_read_at(uint32_t file, uint32_t limit, uint64_t offset, host_types_bytes_t *data,
                        host_types_error_t *error) {
    return read_from(file, limit, &offset, data, error);
}

bool host_descriptors_write(uint32_t target, host_types_bytes_t *data, uint32_t *count, host_types_error_t *error) {
    return succeeds(__wasi_fd_write(to_wasi(target), &(__wasi_ciovec_t){data->ptr, data->len}, 1, (size_t *)count),
                    error);
}

bool host_files_write_at(uint32_t file, host_types_bytes_t *data, uint64_t offset, uint32_t *count,
                         host_types_error_t *error) {
    __wasi_ciovec_t part = {data->ptr, data->len};
    return succeeds(__wasi_fd_pwrite(to_wasi(file), &part, 1, offset, (size_t *)count), error);
}

// The values of `origin` are the same as those of WASI's `whence`.
bool host_files_seek(uint32_t file, int64_t offset, host_files_origin_t origin, uint64_t *position,
                     host_types_error_t *error) {
    return succeeds(__wasi_fd_seek(to_wasi(file), offset, origin, position), error);
}

bool host_files_set_size(uint32_t file, uint64_t size, host_types_error_t *error) {
    return succeeds(__wasi_fd_filestat_set_size(to_wasi(file), size), error);
}

bool host_files_sync(uint32_t file, host_types_error_t *error) {
    return succeeds(__wasi_fd_sync(to_wasi(file)), error);
}
