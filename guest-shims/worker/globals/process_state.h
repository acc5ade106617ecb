// What libc keeps for the whole process: the working directory, the umask and the environment.
//
// A request's changes are taken out while others run, and dropped when it ends.
#pragma once
#include <php.h>

struct surroundings {
    // False for the worker script, and for a request whose changes last.
    bool is_private;
    // NULL for the worker script's.
    char *directory;
    mode_t umask;
    // PHP's record of what `putenv` has changed. While the request runs, this holds the script's record instead.
    HashTable environment;
};

// Makes the present values the ones that requests start from.
void surroundings_keep(void);

void surroundings_begin(struct surroundings *request);
void surroundings_take_out(struct surroundings *request);
void surroundings_put_back(struct surroundings *request);

// Call it while the request's values are in place.
void surroundings_end(struct surroundings *request);
