// Users and groups. The sandbox has one of each, with the server's ids.
#include "base/errors.h"
#include "base/settings.h"
#include <grp.h>
#include <pwd.h>
#include <sandbox_libc.h>

#define NAME "kraal"

uid_t getuid(void) {
    return settings.user;
}

uid_t geteuid(void) {
    return settings.user;
}

gid_t getgid(void) {
    return settings.group;
}

gid_t getegid(void) {
    return settings.group;
}

int getgroups(int, gid_t[]) {
    return 0;
}

struct passwd *getpwuid(uid_t user) {
    static struct passwd own;
    own = (struct passwd){NAME, "x", settings.user, settings.group, "", "/tmp", "/usr/sbin/nologin"};
    return user == settings.user ? &own : NULL;
}

struct passwd *getpwnam(const char *name) {
    return strcmp(name, NAME) == 0 ? getpwuid(settings.user) : NULL;
}

struct group *getgrgid(gid_t group) {
    static char *no_members[1];
    static struct group own;
    own = (struct group){NAME, "x", settings.group, no_members};
    return group == settings.group ? &own : NULL;
}

struct group *getgrnam(const char *name) {
    return strcmp(name, NAME) == 0 ? getgrgid(settings.group) : NULL;
}

int setuid(uid_t user) {
    return user == settings.user ? 0 : fail(EPERM);
}

int setgid(gid_t group) {
    return group == settings.group ? 0 : fail(EPERM);
}

int seteuid(uid_t user) {
    return setuid(user);
}

int setegid(gid_t group) {
    return setgid(group);
}

int eaccess(const char *path, int mode) {
    return access(path, mode);
}

char *getlogin(void) {
    return NAME;
}

int initgroups(const char *, gid_t) {
    return fail(EPERM);
}
