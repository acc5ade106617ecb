// Compiles source files without running them, to find the closures in them.
#pragma once
#include "extension/marshalling/origins.h"

struct source {
    zend_string *path;
    zend_op_array *script;
    // All of the file's functions, in the form that `origins_find` searches.
    HashTable *functions;
    // The top-level functions, by lowercase name. Neither they nor the file's classes are declared.
    HashTable named_functions;
};

// Compiles a file, or returns the cached result, which lasts until the script ends. Throws and returns NULL if the file
// does not have this checksum.
struct source *source_load(zend_string *path, uint32_t checksum);

// An optional hook that is called for each newly compiled file. To reject the file, it throws and returns false.
extern bool (*source_on_compiled)(struct source *source);

void sources_forget(void);

bool source_has_changed(zend_string *path, uint32_t checksum);
