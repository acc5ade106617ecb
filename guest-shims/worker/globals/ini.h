// Swaps the ini changes that belong to one request. PHP lists them in `EG(modified_ini_directives)`.
#pragma once
#include <php.h>

// The values that a suspended request had set, in the order of its table.
struct ini_changes {
    zend_string **values;
};

// Restores the worker's values while other requests run, and later reapplies the request's.
void ini_suspend(struct ini_changes *changes, HashTable *modified);
void ini_resume(struct ini_changes *changes, HashTable *modified);

// Makes the current values the worker's defaults, which later requests start from.
void ini_keep(void);
