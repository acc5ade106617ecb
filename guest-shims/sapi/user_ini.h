// `.user.ini`, in each folder from the document root down to the script's. A worker has no script for each request.
#pragma once

// The SAPI's `activate` callback.
int user_ini_activate(void);
