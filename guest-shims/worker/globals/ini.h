// Ini changes that belong to one request. PHP keeps them in `EG(modified_ini_directives)`.
#pragma once
#include <php.h>

// The values that a suspended request had set, in the order of its table.
struct ini_changes {
    zend_string **values;
};

// Puts the worker's own values back for others to see, and later the request's again.
void ini_suspend(struct ini_changes *changes, HashTable *modified);
void ini_resume(struct ini_changes *changes, HashTable *modified);

// Makes the current changes the worker's own values, which later requests start from and go back to.
void ini_keep(void);
