// `UploadedFile`: a record whose number is the upload's error code.
#pragma once
#include <php.h>

// Lists the current request's uploads: for each field name, a list of `UploadedFile`.
void list_uploads(zval *uploads);
