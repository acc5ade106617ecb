// `UploadedFile`: a record whose number is its error.
#pragma once
#include <php.h>

// Lists the current request's uploads: for each field name, a list of `UploadedFile`.
void list_uploads(zval *uploads);
