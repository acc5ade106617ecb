#include "extension/http/uploads.h"
#include "extension/http/body.h"
#include "extension/record.h"

// The record's fields. `DETAILS` is the file's entry in `$_FILES`, in the form for a field with a single file.
enum { DETAILS, DETECTED_TYPE, DESTINATION };

// Adds an `UploadedFile` for each file. If a field has several, `name`, `error` and the rest are trees of the same
// shape.
static void add_files(zval *list, HashTable *details) {
    zval *error = zend_hash_str_find(details, ZEND_STRL("error")), file;
    if (!error) return;
    if (Z_TYPE_P(error) != IS_ARRAY) {
        ZVAL_ARR(&record_new(&file, classes.UploadedFile, zval_get_long(error))->fields[DETAILS],
                 zend_array_dup(details));
        return (void)add_next_index_zval(list, &file);
    }
    ZEND_HASH_FOREACH_KEY(Z_ARRVAL_P(error), zend_ulong index, zend_string * key) {
        HashTable *branch = zend_new_array(0);
        ZEND_HASH_FOREACH_STR_KEY_VAL(details, zend_string * name, zval * tree) {
            if (!name || Z_TYPE_P(tree) != IS_ARRAY) continue;
            zval *part = key ? zend_hash_find(Z_ARRVAL_P(tree), key) : zend_hash_index_find(Z_ARRVAL_P(tree), index);
            if (part) zval_add_ref(zend_hash_update(branch, name, part));
        }
        ZEND_HASH_FOREACH_END();
        add_files(list, branch);
        zend_array_destroy(branch);
    }
    ZEND_HASH_FOREACH_END();
}

void list_uploads(zval *uploads) {
    array_init(uploads);
    zval *files = &PG(http_globals)[TRACK_VARS_FILES];
    if (!parse_multipart() || Z_TYPE_P(files) != IS_ARRAY) return;
    ZEND_HASH_FOREACH_KEY_VAL(Z_ARRVAL_P(files), zend_ulong index, zend_string * field, zval * details) {
        zval list;
        array_init(&list);
        if (Z_TYPE_P(details) == IS_ARRAY) add_files(&list, Z_ARRVAL_P(details));
        field ? zend_hash_update(Z_ARRVAL_P(uploads), field, &list)
              : zend_hash_index_update(Z_ARRVAL_P(uploads), index, &list);
    }
    ZEND_HASH_FOREACH_END();
}

static zval *detail(struct record *file, const char *name) {
    zval *found = zend_hash_str_find(Z_ARRVAL(file->fields[DETAILS]), name, strlen(name));
    return found && Z_TYPE_P(found) != IS_ARRAY ? found : &EG(uninitialized_zval);
}

// The result is false if php.ini has disabled the function.
static void call_builtin(const char *name, zval *return_value, uint32_t count, zval *arguments) {
    zend_function *function = zend_hash_str_find_ptr(EG(function_table), name, strlen(name));
    if (!function) RETURN_FALSE;
    zend_call_known_function(function, NULL, NULL, return_value, count, arguments, NULL);
}

#define DETAIL(method, name, RETURN, convert)  \
    METHOD(Http_UploadedFile, method) {        \
        PARSE_NO_ARGS();                       \
        RETURN(convert(detail(RECORD, name))); \
    }

PRIVATE_CONSTRUCTOR(Http_UploadedFile)
DETAIL(name, "name", RETURN_STR, zval_get_string)
DETAIL(clientType, "type", RETURN_STR, zval_get_string)
DETAIL(tmpPath, "tmp_name", RETURN_STR, zval_get_string)
DETAIL(size, "size", RETURN_LONG, zval_get_long)
DETAIL(error, "error", RETURN_LONG, zval_get_long)

METHOD(Http_UploadedFile, isValid) {
    PARSE_NO_ARGS();
    RETURN_BOOL(RECORD->number == 0);
}

static void detect_type(struct record *file) {
    zval *fields = file->fields, type = {0};
    zval *path = Z_ISUNDEF(fields[DESTINATION]) ? detail(file, "tmp_name") : &fields[DESTINATION];
    if (Z_ISUNDEF(fields[DETECTED_TYPE]) && Z_TYPE_P(path) == IS_STRING && VCWD_ACCESS(Z_STRVAL_P(path), R_OK) == 0) {
        call_builtin("mime_content_type", &type, 1, path);
        record_set(file, DETECTED_TYPE, &type);
    }
}

METHOD(Http_UploadedFile, type) {
    PARSE_NO_ARGS();
    detect_type(RECORD);
    zval *fields = RECORD->fields;
    if (Z_TYPE(fields[DETECTED_TYPE]) == IS_STRING) RETURN_COPY(&fields[DETECTED_TYPE]);
    RETURN_STRING("application/octet-stream");
}

METHOD(Http_UploadedFile, moveTo) {
    zend_string *destination;
    PARSE_ARGS("P", &destination);
    // Only an absolute path is sure to name these bytes later. PHP would read the name `data:,GIF89a` as a URL.
    bool is_absolute = *ZSTR_VAL(destination) == '/';
    if (!is_absolute) detect_type(RECORD);
    zval paths[2] = {*detail(RECORD, "tmp_name")};
    ZVAL_STR(&paths[1], destination);
    call_builtin("move_uploaded_file", return_value, 2, paths);
    if (Z_TYPE_P(return_value) != IS_TRUE) RETURN_FALSE;
    if (!is_absolute) return;
    Z_TRY_ADDREF(paths[1]);
    record_set(RECORD, DESTINATION, &paths[1]);
}
