// Marks each function as it is compiled, so that another instance can find the same one in the same file.
#pragma once
#include <php.h>

struct origin {
    // Of the file's text.
    uint32_t checksum;
    // Among the functions that start on its line: how many there are, and which it is. It is 0 for eval'd code.
    uint32_t place;
};

struct origin origin_of(const zend_op_array *function);

// The function that starts on this line and has this place, in what `origins_compile` has listed; or NULL.
zend_op_array *origins_find(const HashTable *functions, uint32_t line, uint32_t place);

// Compiles a file, without opcache, and lists its functions in an empty table that frees its values.
zend_op_array *origins_compile(zend_file_handle *file, int type, HashTable *functions);

uint32_t origins_checksum(const char *text, size_t length);

// Call it as the modules start, so that opcache comes in front, and keeps the marks.
void origins_install(void);
