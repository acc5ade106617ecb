// Reads and parses the current request's body.
#pragma once
#include <php.h>

zend_string *read_body(void);

// Parses a form, a multipart body or JSON. The payload is null for any other content type.
void parse_payload(zval *payload);

// Makes PHP parse a multipart body into its own `$_POST` and `$_FILES`, if it has not yet. Returns false for any other
// body.
bool parse_multipart(void);

// Lets `request_parse_body()` and the request object both read the body, in either order.
void body_share_with_php(void);
