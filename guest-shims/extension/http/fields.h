// Parses query strings, forms and cookies. PHP's own parser would mangle their names.
#pragma once
#include <php.h>

// Parses a query string or a form. Names keep their dots and spaces, and brackets nest.
void parse_fields(const char *text, size_t length, zval *fields);

void parse_cookies(const char *header, zval *cookies);
