// Files that are compiled for the closures in them, and not run.
#pragma once
#include "extension/marshalling/origins.h"

struct source {
    zend_string *path;
    zend_op_array *script;
    // For `origins_find`.
    HashTable *functions;
    // Those at the top of the file, by their names in lower case. They are not declared, and nor are its classes.
    HashTable named_functions;
};

// The file, if it has this checksum. It lasts as long as the script does. NULL if it has thrown.
struct source *source_load(zend_string *path, uint32_t checksum);

// If it is set, it is asked about each file that has just been compiled. With false, it has thrown.
extern bool (*source_on_compiled)(struct source *source);

void sources_forget(void);

bool source_has_changed(zend_string *path, uint32_t checksum);
