// The settings that a site gives to its own folders: `php_value` and `php_flag` in `.htaccess`, and `.user.ini`. Only
// classic mode starts PHP for each request, so workers have neither.
#pragma once
#include "sapi/exchange.h"

// Call it before the request starts, since `post_max_size` and the like decide how its body is read.
void user_ini_apply_htaccess(const struct exchange *exchange);

// Applies the `.user.ini` of each folder from the document root down to the script's. Call it as the SAPI is activated.
int user_ini_activate(void);
