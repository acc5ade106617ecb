// The `kraal_page_cache_*` functions, and the code that connects WordPress to them.
#pragma once

// Has the host's hooks run as WordPress loads. Call it after opcache has started, since opcache does not pass on a
// script that it has cached.
void page_cache_watch_for_wordpress(void);
