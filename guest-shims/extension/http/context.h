// Checks that the objects of `OxPHP\Http` are used in their own request. A `Request` and its `Session` are records
// whose number is that of their exchange.
#pragma once
#include "extension/record.h"

// Each of these throws if it returns false.
bool is_in_request(void);
bool is_of_current_request(const struct record *record);
