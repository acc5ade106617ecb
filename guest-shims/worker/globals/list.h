// PHP's globals that belong to one request: what its own request shutdown resets, and what a Fiber switch saves.
//
// All else is the worker's: code, classes, variables, resources, stream wrappers and the heap. surroundings.h has
// the environment, the working directory and the umask.
#pragma once
#include "worker/globals/watched_calls.h"
#include <php.h>

#include <SAPI.h>
#include <ext/date/lib/timelib.h>
#include <ext/date/php_date.h>
#include <ext/filter/php_filter.h>
#include <ext/intl/php_intl.h>
#include <ext/json/php_json.h>
#include <ext/libxml/php_libxml.h>
#include <ext/mbstring/mbstring.h>
#include <ext/mysqli/php_mysqli_structs.h>
#include <ext/opcache/ZendAccelerator.h>
#include <ext/pcre/php_pcre.h>
#include <ext/posix/php_posix.h>
#include <ext/random/php_random.h>
#include <ext/session/php_session.h>
#include <ext/sockets/php_sockets.h>
#include <ext/standard/basic_functions.h>
#include <ext/standard/file.h>
#include <ext/zlib/php_zlib.h>

ZEND_EXTERN_MODULE_GLOBALS(date)
ZEND_EXTERN_MODULE_GLOBALS(filter)
ZEND_EXTERN_MODULE_GLOBALS(mbstring)
ZEND_EXTERN_MODULE_GLOBALS(zlib)

// The extension's own name for its globals is static.
#define XML_G(name) (((zend_libxml_globals *)libxml_module_entry.globals_ptr)->name)

// libc's locale by name, once PHP has changed it.
extern char locale_name[160];

// A request starts with these zeroed.
#define FRESH_PARTS(PART)                                                   \
    /* The executor. */                                                     \
    PART(vm_stack, EG(vm_stack))                                            \
    PART(vm_stack_top, EG(vm_stack_top))                                    \
    PART(vm_stack_end, EG(vm_stack_end))                                    \
    PART(vm_stack_page_size, EG(vm_stack_page_size))                        \
    PART(frame, EG(current_execute_data))                                   \
    PART(bailout, EG(bailout))                                              \
    PART(fake_scope, EG(fake_scope))                                        \
    PART(stack_base, EG(stack_base))                                        \
    PART(stack_limit, EG(stack_limit))                                      \
    PART(main_fiber_context, EG(main_fiber_context))                        \
    PART(current_fiber_context, EG(current_fiber_context))                  \
    PART(active_fiber, EG(active_fiber))                                    \
    PART(in_autoload, EG(in_autoload))                                      \
    PART(modified_ini, EG(modified_ini_directives))                         \
    PART(flags, EG(flags))                                                  \
    PART(calls_are_watched, calls_are_watched)                              \
    PART(calls, calls)                                                      \
    /* Errors. */                                                           \
    PART(exception, EG(exception))                                          \
    PART(previous_exception, EG(prev_exception))                            \
    PART(opline_before_exception, EG(opline_before_exception))              \
    PART(error_handling, EG(error_handling))                                \
    PART(exception_class, EG(exception_class))                              \
    PART(exit_status, EG(exit_status))                                      \
    PART(out_of_memory, EG(delayed_oom))                                    \
    PART(error_handlers, EG(user_error_handlers))                           \
    PART(error_handler_levels, EG(user_error_handlers_error_reporting))     \
    PART(exception_handlers, EG(user_exception_handlers))                   \
    PART(last_error_type, PG(last_error_type))                              \
    PART(last_error_line, PG(last_error_lineno))                            \
    PART(last_error_message, PG(last_error_message))                        \
    PART(last_error_file, PG(last_error_file))                              \
    PART(in_error_log, PG(in_error_log))                                    \
    PART(wrapper_errors, FG(wrapper_errors))                                \
    PART(json_error, JSON_G(error_code))                                    \
    PART(pcre_error, PCRE_G(error_code))                                    \
    PART(date_errors, date_globals.last_errors)                             \
    PART(mysqli_error, MyG(error_no))                                       \
    PART(mysqli_error_message, MyG(error_msg))                              \
    PART(xml_last_error, xmlLastError)                                      \
    PART(xml_message, XML_G(error_buffer))                                  \
    PART(intl_error, INTL_G(g_error))                                       \
    PART(socket_error, sockets_globals.last_error)                          \
    PART(posix_error, posix_globals.last_error)                             \
    /* The request and its response. */                                     \
    PART(server_context, SG(server_context))                                \
    PART(request_info, SG(request_info))                                    \
    PART(headers, SG(sapi_headers))                                         \
    PART(headers_sent, SG(headers_sent))                                    \
    PART(header_callback, SG(callback_func))                                \
    PART(header_callback_cache, SG(fci_cache))                              \
    PART(body_bytes_read, SG(read_post_bytes))                              \
    PART(body_is_read, SG(post_read))                                       \
    PART(body_options, SG(request_parse_body_context))                      \
    PART(uploaded_files, SG(rfc1867_uploaded_files))                        \
    PART(upload_fields, PG(rfc1867_protected_variables))                    \
    PART(request_time, SG(global_request_time))                             \
    PART(sapi_started, SG(sapi_started))                                    \
    PART(output, output_globals)                                            \
    PART(compression, ZLIBG(output_compression))                            \
    PART(compression_coding, ZLIBG(compression_coding))                     \
    PART(compression_has_begun, ZLIBG(handler_registered))                  \
    PART(compression_state, ZLIBG(ob_gzhandler))                            \
    PART(http_globals, PG(http_globals))                                    \
    PART(connection_status, PG(connection_status))                          \
    PART(header_is_being_sent, PG(header_is_being_sent))                    \
    PART(during_startup, PG(during_request_startup))                        \
    PART(in_user_include, PG(in_user_include))                              \
    PART(raw_get, IF_G(get_array))                                          \
    PART(raw_post, IF_G(post_array))                                        \
    PART(raw_cookies, IF_G(cookie_array))                                   \
    PART(raw_server, IF_G(server_array))                                    \
    PART(raw_environment, IF_G(env_array))                                  \
    /* The session. */                                                      \
    PART(session_id, PS(id))                                                \
    PART(session_status, PS(session_status))                                \
    PART(session_storage, PS(mod_data))                                     \
    PART(session_variables, PS(http_session_vars))                          \
    PART(session_as_read, PS(session_vars))                                 \
    PART(session_started_file, PS(session_started_filename))                \
    PART(session_started_line, PS(session_started_lineno))                  \
    PART(session_handler_implemented, PS(mod_user_implemented))             \
    PART(session_handler_is_open, PS(mod_user_is_open))                     \
    PART(session_in_handler, PS(in_save_handler))                           \
    PART(session_sets_handler, PS(set_handler))                             \
    PART(session_send_cookie, PS(send_cookie))                              \
    PART(session_define_sid, PS(define_sid))                                \
    PART(upload_progress, PS(rfc1867_progress))                             \
    PART(in_upload_progress, PS(in_rfc1867_update))                         \
    /* Functions that keep state between calls, or while they call back. */ \
    PART(shutdown_functions, BG(user_shutdown_function_names))              \
    PART(strtok_string, BG(strtok_string))                                  \
    PART(strtok_last, BG(strtok_last))                                      \
    PART(strtok_length, BG(strtok_len))                                     \
    PART(comparison, BG(user_compare_fci))                                  \
    PART(comparison_cache, BG(user_compare_fci_cache))                      \
    PART(serialize_lock, BG(serialize_lock))                                \
    PART(serialize, BG(serialize))                                          \
    PART(unserialize, BG(unserialize))                                      \
    PART(last_http_headers, BG(last_http_headers))                          \
    PART(opening_user_stream, FG(user_stream_current_filename))             \
    PART(random_is_seeded, RANDOM_G(mt19937_seeded))                        \
    PART(random, RANDOM_G(mt19937))                                         \
    PART(mb_output_converts, MBSTRG(outconv_enabled))                       \
    PART(mb_output_state, MBSTRG(outconv_state))

// A request starts with these as the worker script left them. `globals.c` knows which of them own memory.
#define INHERITED_PARTS(PART) HANDLER_PARTS(PART) SETTING_PARTS(PART)

#define HANDLER_PARTS(PART)                                           \
    PART(error_handler, EG(user_error_handler))                       \
    PART(error_handler_level, EG(user_error_handler_error_reporting)) \
    PART(exception_handler, EG(user_exception_handler))

#define SETTING_PARTS(PART)                                            \
    PART(error_reporting, EG(error_reporting))                         \
    PART(time_limit, EG(timeout_seconds))                              \
    PART(time_zone, date_globals.timezone)                             \
    PART(locale, locale_name)                                          \
    PART(locale_changed, BG(locale_changed))                           \
    PART(ctype_locale, BG(ctype_string))                               \
    PART(mb_internal, MBSTRG(current_internal_encoding))               \
    PART(mb_internal_is_set, MBSTRG(internal_encoding_set))            \
    PART(mb_output, MBSTRG(current_http_output_encoding))              \
    PART(mb_output_is_set, MBSTRG(http_output_set))                    \
    PART(mb_detect_order, MBSTRG(current_detect_order_list))           \
    PART(mb_detect_order_size, MBSTRG(current_detect_order_list_size)) \
    PART(mb_illegal_mode, MBSTRG(current_filter_illegal_mode))         \
    PART(mb_substitute, MBSTRG(current_filter_illegal_substchar))      \
    PART(session_module, PS(mod))                                      \
    PART(session_default_module, PS(default_mod))                      \
    PART(session_handler, PS(mod_user_names))                          \
    PART(session_handler_class, PS(mod_user_class_name))               \
    PART(session_rewriter, BG(url_adapt_session_ex))                   \
    PART(output_rewriter, BG(url_adapt_output_ex))                     \
    PART(default_context, FG(default_context))                         \
    PART(mysqli_report, MyG(report_mode))                              \
    PART(xml_error_handler, xmlStructuredError)                        \
    PART(xml_errors, XML_G(error_list))                                \
    PART(xml_context, XML_G(stream_context))                           \
    PART(xml_entity_loader, XML_G(entity_loader_callback))             \
    PART(xml_loads_no_entities, XML_G(entity_loader_disabled))         \
    PART(opcache_enabled, ZCG(accelerator_enabled))

#define DECLARE_PART(name, global) typeof(global) name;

struct fresh_parts {
    FRESH_PARTS(DECLARE_PART)
};

struct inherited_parts {
    INHERITED_PARTS(DECLARE_PART)
};
