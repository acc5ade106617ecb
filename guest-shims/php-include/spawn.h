#pragma once
#include <sys/types.h>

typedef struct {
    // For each of the child's descriptors, the parent's that it is a copy of, or -1.
    int descriptors[16];
    const char *directory;
} posix_spawn_file_actions_t;

int posix_spawn_file_actions_init(posix_spawn_file_actions_t *actions);
int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *actions);
int posix_spawn_file_actions_addclose(posix_spawn_file_actions_t *actions, int descriptor);
int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int descriptor, int copy);
int posix_spawn_file_actions_addchdir(posix_spawn_file_actions_t *actions, const char *directory);

int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions, const void *attributes,
                char *const arguments[], char *const environment[]);
#define posix_spawnp posix_spawn
