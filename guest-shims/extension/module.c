#include "extension/module.h"
#include "extension/calls/calls.h"
#include "extension/calls/decorators.h"
#include "extension/compatibility.h"
#include "extension/http/body.h"
#include "extension/marshalling/handles.h"
#include "extension/marshalling/origins.h"
#include "extension/marshalling/sources.h"
#include "extension/record.h"
#include "extension/shared/local_pool.h"
#include "extension/shared/pool.h"
#include "extension/worker_class.h"
#include "pcre/limits.h"
#include "worker/body_stream.h"
#include "worker/cleanup.h"
#include "worker/failure.h"
#include "worker/serve.h"
#include <ext/json/php_json.h>
#include <ext/spl/spl_exceptions.h>
#include <zend_attributes.h>
#include <zend_enum.h>
#include <zend_interfaces.h>

#include <oxphp_arginfo.h>

#define REGISTER(space, name, ...) classes.name = register_class_OxPHP_##space##_##name(__VA_ARGS__);

static zend_result start_module(int, int module_number) {
    CLASSES(REGISTER)
    zend_class_entry *const records[] = {classes.Worker,  classes.Request,    classes.UploadedFile,
                                         classes.Session, classes.Attributes, classes.Context};
    for (size_t i = 0; i < sizeof records / sizeof *records; i++) record_adopt(records[i]);
    if (!settings.lacks_shared_state) {
        SHARED_CLASSES(REGISTER)
        zend_class_entry *const more[] = {classes.SendResult, classes.RecvResult, classes.KeyCursor, classes.Stats};
        for (size_t i = 0; i < sizeof more / sizeof *more; i++) record_adopt(more[i]);
        pools_install();
    }
    handles_install();
    origins_install();
    calls_install();
    body_share_with_php();
    body_stream_hide();
    compatibility_register_constants(module_number);
    failure_watch_scripts();
    worker_class_note_start();
    request_hooks = (struct request_hooks){
        .begin = calls_begin, .resume = calls_resume, .release_resources = local_pools_trim, .end = calls_end};
    return pcre_limits_install();
}

static zend_result begin_script(int, int) {
    failure_begin_script();
    calls_begin();
    return SUCCESS;
}

static zend_result end_script(int, int) {
    local_pools_close();
    calls_end();
    calls_forget_all();
    decorators_forget();
    sources_forget();
    worker_class_forget_instance();
    return SUCCESS;
}

static zend_result after_script(void) {
    cleanup_classic_resources();
    return SUCCESS;
}

// clang-format off
static const zend_module_dep dependencies[] = {
    ZEND_MOD_REQUIRED("spl")
    ZEND_MOD_REQUIRED("json")
    ZEND_MOD_REQUIRED("mysqli")
    ZEND_MOD_REQUIRED("pdo_mysql")
    ZEND_MOD_REQUIRED("redis")
    ZEND_MOD_REQUIRED("curl")
    ZEND_MOD_END
};
// clang-format on

zend_module_entry oxphp_sapi_module_entry = {
    STANDARD_MODULE_HEADER_EX,
    .deps = dependencies,
    .name = "oxphp_sapi",
    .functions = ext_functions,
    .module_startup_func = start_module,
    .request_startup_func = begin_script,
    .request_shutdown_func = end_script,
    .post_deactivate_func = after_script,
    .version = KRAAL_VERSION,
    .build_id = ZEND_MODULE_BUILD_ID,
};
