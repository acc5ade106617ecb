// The two faces of PHP: the command line and the server.
#pragma once
#include "base/settings.h"
#include <php.h>

#include <SAPI.h>

// Starts PHP's modules, ours among them, with the host's ini values. `sapi_startup` comes first.
zend_result modules_start(sapi_module_struct *sapi);

// A value of the host's, as PHP is to have it. It is persistent.
zend_string *ini_value(host_string_t name, host_string_t value);

// Starts the server's modules with no settings, to be the base image.
bool base_image_prepare(void);

// Takes on the settings in a copy of the base image, as PHP-FPM's child does its pool's. False if it is too late.
bool base_image_adopt_settings(void);

// Runs the command line, and exits.
void cli_run(void);

bool server_start(void);
extern bool is_serving;

// Serves one request between PHP's own request start-up and shutdown.
void classic_serve(void);

// Call from `zend_interrupt_function`. If the task's time is up, raises an error of this type and gives true.
bool time_limit_report(int type);
void time_limit_install(void);

int user_ini_activate(void);

// Changes the settings that opcache would refuse to start with. Call it when php.ini has been read.
void opcache_fit_settings(void);
void opcache_install(void);
// Tells the host of each script that is compiled. Call it as the modules start, so that opcache comes in front.
void opcache_report_misses(void);
void opcache_precompile(host_types_bytes_t path);
// What PHP-FPM's children would share. It is empty if opcache is off.
host_types_bytes_t opcache_arena(void);
// Drops the scripts that the tenant's instances have said are changed. Call it as a request starts.
void opcache_catch_up(void);

// No file is there, but `posix_spawn` knows the name.
#define PHP_BINARY_PATH "/usr/local/bin/php"
