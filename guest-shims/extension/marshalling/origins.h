// Marks each function as it is compiled, so that another instance can find the same one in the same file.
#pragma once
#include <php.h>

struct origin {
    // A checksum of the file's text.
    uint32_t checksum;
    // The number of functions that start on the same line, in the upper 16 bits, and this one's index among them. It is
    // 0 for eval'd code.
    uint32_t place;
};

struct origin origin_of(const zend_op_array *function);

// Finds a function by its line and its `place`, in a table that `origins_compile` has filled. Returns NULL if there is
// none.
zend_op_array *origins_find(const HashTable *functions, uint32_t line, uint32_t place);

// Compiles a file without opcache, and lists its functions in `functions`, an empty table that frees its values.
zend_op_array *origins_compile(zend_file_handle *file, int type, HashTable *functions);

uint32_t origins_checksum(const char *text, size_t length);

// Call it as the modules start, so that opcache wraps this hook and caches the marks.
void origins_install(void);
