// Applies the `.user.ini` of each folder from the document root down to the script's. Only classic mode has a script
// for each request, so workers do not read these files.
#pragma once

// The SAPI's `activate` callback.
int user_ini_activate(void);
