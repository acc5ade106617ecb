// Reading and changing the metadata of files.
#include "libc/paths.h"
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>

static int fill(struct stat *status, const host_files_metadata_t *metadata) {
    *status = (struct stat){
        .st_dev = metadata->device,
        .st_ino = metadata->inode,
        .st_nlink = metadata->links,
        .st_mode = metadata->mode,
        .st_uid = metadata->user,
        .st_gid = metadata->group,
        .st_size = metadata->size,
        .st_blksize = 4096,
        .st_blocks = metadata->blocks,
        .st_atim.tv_sec = metadata->accessed,
        .st_mtim.tv_sec = metadata->modified,
        .st_ctim.tv_sec = metadata->changed,
    };
    return 0;
}

static int stat_path(const char *path, bool follow, struct stat *status) {
    ABSOLUTE_OR(-1, absolute, path);
    host_files_metadata_t metadata;
    return HOST(host_files_stat(&absolute, follow, &metadata, &error)) ? fill(status, &metadata) : -1;
}

int stat(const char *path, struct stat *status) {
    return stat_path(path, true, status);
}

int lstat(const char *path, struct stat *status) {
    return stat_path(path, false, status);
}

int fstat(int number, struct stat *status) {
    host_files_metadata_t metadata;
    return HOST(host_files_stat_open(number, &metadata, &error)) ? fill(status, &metadata) : -1;
}

int access(const char *path, int mode) {
    ABSOLUTE_OR(-1, absolute, path);
    host_files_permissions_t wanted = (mode & R_OK ? HOST_FILES_PERMISSIONS_READ : 0) |
                                      (mode & W_OK ? HOST_FILES_PERMISSIONS_WRITE : 0) |
                                      (mode & X_OK ? HOST_FILES_PERMISSIONS_EXECUTE : 0);
    return HOST(host_files_check_access(&absolute, wanted, &error)) ? 0 : -1;
}

int statvfs(const char *path, struct statvfs *status) {
    ABSOLUTE_OR(-1, absolute, path);
    host_files_space_t space;
    if (!HOST(host_files_disk_space(&absolute, &space, &error))) return -1;
    *status = (struct statvfs){
        .f_bsize = 1, .f_frsize = 1, .f_blocks = space.total, .f_bfree = space.available, .f_bavail = space.available};
    return 0;
}

int chmod(const char *path, mode_t mode) {
    ABSOLUTE_OR(-1, absolute, path);
    return HOST(host_files_set_mode(&absolute, mode, &error)) ? 0 : -1;
}

// The host changes a mode only by path, because it needs the path to check that the mount is writable.
int fchmod(int, mode_t) {
    return fail(ENOTSUP);
}

int utime(const char *path, const struct utimbuf *times) {
    ABSOLUTE_OR(-1, absolute, path);
    struct utimbuf chosen = times ? *times : (struct utimbuf){time(NULL), time(NULL)};
    return HOST(host_files_set_times(&absolute, chosen.actime, chosen.modtime, &error)) ? 0 : -1;
}

// As for any user but root, setting the owner or the group succeeds only if it changes nothing.
static int keep_owner(const char *path, bool follow, uid_t user, gid_t group) {
    struct stat status;
    if (stat_path(path, follow, &status) != 0) return -1;
    bool is_same = (user == (uid_t)-1 || user == status.st_uid) && (group == (gid_t)-1 || group == status.st_gid);
    return is_same ? 0 : fail(EPERM);
}

int chown(const char *path, uid_t user, gid_t group) {
    return keep_owner(path, true, user, group);
}

int lchown(const char *path, uid_t user, gid_t group) {
    return keep_owner(path, false, user, group);
}
