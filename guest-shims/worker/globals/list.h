// Lists PHP's globals that belong to one request: those that its request shutdown resets, and those that a Fiber switch
// saves.
//
// All requests share everything else: code, classes, variables, resources, stream wrappers and the heap.
// process_state.h covers the environment, the working directory and the umask.
#pragma once
#include "worker/globals/watched_calls.h"
#include <glibc.h>
#include <php.h>

#include <SAPI.h>
#include <ext/date/lib/timelib.h>
#include <ext/date/php_date.h>
#include <ext/filter/php_filter.h>
#include <ext/gmp/php_gmp.h>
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
ZEND_EXTERN_MODULE_GLOBALS(gmp)
ZEND_EXTERN_MODULE_GLOBALS(mbstring)
ZEND_EXTERN_MODULE_GLOBALS(zlib)

// libxml's globals are static, so they are reached through its module entry.
#define XML_G(name) (((zend_libxml_globals *)libxml_module_entry.globals_ptr)->name)

// The name of libc's locale, once PHP has changed it.
extern char locale_name[MAX_COMPOSITE_LOCALE_NAME];

// A request starts with these zeroed.
#define FRESH_GLOBALS(GLOBAL)                                               \
    /* The executor. */                                                     \
    GLOBAL(vm_stack, EG(vm_stack))                                          \
    GLOBAL(vm_stack_top, EG(vm_stack_top))                                  \
    GLOBAL(vm_stack_end, EG(vm_stack_end))                                  \
    GLOBAL(vm_stack_page_size, EG(vm_stack_page_size))                      \
    GLOBAL(frame, EG(current_execute_data))                                 \
    GLOBAL(bailout, EG(bailout))                                            \
    GLOBAL(fake_scope, EG(fake_scope))                                      \
    GLOBAL(stack_base, EG(stack_base))                                      \
    GLOBAL(stack_limit, EG(stack_limit))                                    \
    GLOBAL(main_fiber_context, EG(main_fiber_context))                      \
    GLOBAL(current_fiber_context, EG(current_fiber_context))                \
    GLOBAL(active_fiber, EG(active_fiber))                                  \
    GLOBAL(in_autoload, EG(in_autoload))                                    \
    GLOBAL(modified_ini, EG(modified_ini_directives))                       \
    GLOBAL(flags, EG(flags))                                                \
    GLOBAL(calls_are_watched, calls_are_watched)                            \
    GLOBAL(calls, calls)                                                    \
    /* Errors. */                                                           \
    GLOBAL(exception, EG(exception))                                        \
    GLOBAL(previous_exception, EG(prev_exception))                          \
    GLOBAL(opline_before_exception, EG(opline_before_exception))            \
    GLOBAL(error_handling, EG(error_handling))                              \
    GLOBAL(exception_class, EG(exception_class))                            \
    GLOBAL(exit_status, EG(exit_status))                                    \
    GLOBAL(out_of_memory, EG(delayed_oom))                                  \
    GLOBAL(error_handlers, EG(user_error_handlers))                         \
    GLOBAL(error_handler_levels, EG(user_error_handlers_error_reporting))   \
    GLOBAL(exception_handlers, EG(user_exception_handlers))                 \
    GLOBAL(last_error_type, PG(last_error_type))                            \
    GLOBAL(last_error_line, PG(last_error_lineno))                          \
    GLOBAL(last_error_message, PG(last_error_message))                      \
    GLOBAL(last_error_file, PG(last_error_file))                            \
    GLOBAL(in_error_log, PG(in_error_log))                                  \
    GLOBAL(wrapper_errors, FG(wrapper_errors))                              \
    GLOBAL(json_error, JSON_G(error_code))                                  \
    GLOBAL(pcre_error, PCRE_G(error_code))                                  \
    GLOBAL(date_errors, date_globals.last_errors)                           \
    GLOBAL(mysqli_error, MyG(error_no))                                     \
    GLOBAL(mysqli_error_message, MyG(error_msg))                            \
    GLOBAL(xml_last_error, xmlLastError)                                    \
    GLOBAL(xml_message, XML_G(error_buffer))                                \
    GLOBAL(intl_error, INTL_G(g_error))                                     \
    GLOBAL(socket_error, sockets_globals.last_error)                        \
    GLOBAL(posix_error, posix_globals.last_error)                           \
    /* The request and its response. */                                     \
    GLOBAL(server_context, SG(server_context))                              \
    GLOBAL(request_info, SG(request_info))                                  \
    GLOBAL(headers, SG(sapi_headers))                                       \
    GLOBAL(headers_sent, SG(headers_sent))                                  \
    GLOBAL(header_callback, SG(callback_func))                              \
    GLOBAL(header_callback_cache, SG(fci_cache))                            \
    GLOBAL(body_bytes_read, SG(read_post_bytes))                            \
    GLOBAL(body_is_read, SG(post_read))                                     \
    GLOBAL(body_options, SG(request_parse_body_context))                    \
    GLOBAL(uploaded_files, SG(rfc1867_uploaded_files))                      \
    GLOBAL(upload_fields, PG(rfc1867_protected_variables))                  \
    GLOBAL(request_time, SG(global_request_time))                           \
    GLOBAL(sapi_started, SG(sapi_started))                                  \
    GLOBAL(output, output_globals)                                          \
    GLOBAL(compression, ZLIBG(output_compression))                          \
    GLOBAL(compression_coding, ZLIBG(compression_coding))                   \
    GLOBAL(compression_has_begun, ZLIBG(handler_registered))                \
    GLOBAL(compression_state, ZLIBG(ob_gzhandler))                          \
    GLOBAL(http_globals, PG(http_globals))                                  \
    GLOBAL(connection_status, PG(connection_status))                        \
    GLOBAL(header_is_being_sent, PG(header_is_being_sent))                  \
    GLOBAL(during_startup, PG(during_request_startup))                      \
    GLOBAL(in_user_include, PG(in_user_include))                            \
    GLOBAL(raw_get, IF_G(get_array))                                        \
    GLOBAL(raw_post, IF_G(post_array))                                      \
    GLOBAL(raw_cookies, IF_G(cookie_array))                                 \
    GLOBAL(raw_server, IF_G(server_array))                                  \
    GLOBAL(raw_environment, IF_G(env_array))                                \
    /* The session. */                                                      \
    GLOBAL(session_id, PS(id))                                              \
    GLOBAL(session_status, PS(session_status))                              \
    GLOBAL(session_storage, PS(mod_data))                                   \
    GLOBAL(session_variables, PS(http_session_vars))                        \
    GLOBAL(session_as_read, PS(session_vars))                               \
    GLOBAL(session_started_file, PS(session_started_filename))              \
    GLOBAL(session_started_line, PS(session_started_lineno))                \
    GLOBAL(session_handler_implemented, PS(mod_user_implemented))           \
    GLOBAL(session_handler_is_open, PS(mod_user_is_open))                   \
    GLOBAL(session_in_handler, PS(in_save_handler))                         \
    GLOBAL(session_sets_handler, PS(set_handler))                           \
    GLOBAL(session_send_cookie, PS(send_cookie))                            \
    GLOBAL(session_define_sid, PS(define_sid))                              \
    GLOBAL(upload_progress, PS(rfc1867_progress))                           \
    GLOBAL(in_upload_progress, PS(in_rfc1867_update))                       \
    /* Functions that keep state between calls, or while they call back. */ \
    GLOBAL(shutdown_functions, BG(user_shutdown_function_names))            \
    GLOBAL(strtok_string, BG(strtok_string))                                \
    GLOBAL(strtok_last, BG(strtok_last))                                    \
    GLOBAL(strtok_length, BG(strtok_len))                                   \
    GLOBAL(comparison, BG(user_compare_fci))                                \
    GLOBAL(comparison_cache, BG(user_compare_fci_cache))                    \
    GLOBAL(serialize_lock, BG(serialize_lock))                              \
    GLOBAL(serialize, BG(serialize))                                        \
    GLOBAL(unserialize, BG(unserialize))                                    \
    GLOBAL(last_http_headers, BG(last_http_headers))                        \
    GLOBAL(opening_user_stream, FG(user_stream_current_filename))           \
    GLOBAL(random_is_seeded, RANDOM_G(mt19937_seeded))                      \
    GLOBAL(random, RANDOM_G(mt19937))                                       \
    GLOBAL(gmp_random, gmp_globals)                                         \
    GLOBAL(mb_output_converts, MBSTRG(outconv_enabled))                     \
    GLOBAL(mb_output_state, MBSTRG(outconv_state))

// A request starts with these as the worker script left them. `globals.c` knows which of them own memory.
#define INHERITED_GLOBALS(GLOBAL) HANDLER_GLOBALS(GLOBAL) SETTING_GLOBALS(GLOBAL)

#define HANDLER_GLOBALS(GLOBAL)                                         \
    GLOBAL(error_handler, EG(user_error_handler))                       \
    GLOBAL(error_handler_level, EG(user_error_handler_error_reporting)) \
    GLOBAL(exception_handler, EG(user_exception_handler))

#define SETTING_GLOBALS(GLOBAL)                                          \
    GLOBAL(error_reporting, EG(error_reporting))                         \
    GLOBAL(time_limit, EG(timeout_seconds))                              \
    GLOBAL(time_zone, date_globals.timezone)                             \
    GLOBAL(locale, locale_name)                                          \
    GLOBAL(locale_changed, BG(locale_changed))                           \
    GLOBAL(ctype_locale, BG(ctype_string))                               \
    GLOBAL(text_domain, _nl_current_default_domain)                      \
    GLOBAL(text_domain_bindings, _nl_domain_bindings)                    \
    GLOBAL(mb_internal, MBSTRG(current_internal_encoding))               \
    GLOBAL(mb_internal_is_set, MBSTRG(internal_encoding_set))            \
    GLOBAL(mb_output, MBSTRG(current_http_output_encoding))              \
    GLOBAL(mb_output_is_set, MBSTRG(http_output_set))                    \
    GLOBAL(mb_detect_order, MBSTRG(current_detect_order_list))           \
    GLOBAL(mb_detect_order_size, MBSTRG(current_detect_order_list_size)) \
    GLOBAL(mb_illegal_mode, MBSTRG(current_filter_illegal_mode))         \
    GLOBAL(mb_substitute, MBSTRG(current_filter_illegal_substchar))      \
    GLOBAL(session_module, PS(mod))                                      \
    GLOBAL(session_default_module, PS(default_mod))                      \
    GLOBAL(session_handler, PS(mod_user_names))                          \
    GLOBAL(session_handler_class, PS(mod_user_class_name))               \
    GLOBAL(session_rewriter, BG(url_adapt_session_ex))                   \
    GLOBAL(output_rewriter, BG(url_adapt_output_ex))                     \
    GLOBAL(default_context, FG(default_context))                         \
    GLOBAL(mysqli_report, MyG(report_mode))                              \
    GLOBAL(xml_error_handler, xmlStructuredError)                        \
    GLOBAL(xml_errors, XML_G(error_list))                                \
    GLOBAL(xml_context, XML_G(stream_context))                           \
    GLOBAL(xml_entity_loader, XML_G(entity_loader_callback))             \
    GLOBAL(xml_loads_no_entities, XML_G(entity_loader_disabled))         \
    GLOBAL(opcache_enabled, ZCG(accelerator_enabled))

#define DECLARE_GLOBAL(name, global) typeof(global) name;

struct fresh_globals {
    FRESH_GLOBALS(DECLARE_GLOBAL)
};

struct inherited_globals {
    INHERITED_GLOBALS(DECLARE_GLOBAL)
};
