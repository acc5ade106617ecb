// What the classes of `OxPHP\Http` have in common. A request and its session are records whose number is the
// exchange's.
#pragma once
#include "extension/record.h"
#include "sapi/exchange.h"

// Whether the record's request is the one that is running. If not, it has thrown.
bool is_of_current_request(const struct record *record);

// Gives an array's item or, if there is none, `otherwise`, which may be NULL.
void return_item(const zval *array, zend_string *key, zval *otherwise, zval *return_value);

// The fields of a query or a form. Names keep their dots and spaces, and brackets nest.
void parse_fields(const char *text, size_t length, zval *fields);
void parse_cookies(const char *header, zval *cookies);

// Each of these is about the running request.
zend_string *read_body(void);
void parse_payload(zval *payload);

// By field: a list of `UploadedFile`.
void list_uploads(zval *uploads);

// Has PHP parse a multipart body into its own `$_POST` and `$_FILES`, unless it has. False for any other body.
bool parse_multipart(void);
