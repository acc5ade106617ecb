// System V's key for a file. Programs use it as a short name for a lock, even where there is no System V IPC.
#include <sandbox_libc.h>
#include <sys/stat.h>

key_t ftok(const char *path, int project) {
    struct stat file;
    if (stat(path, &file) != 0) return -1;
    return (project & 0xffu) << 24 | (file.st_dev & 0xff) << 16 | (file.st_ino & 0xffff);
}
