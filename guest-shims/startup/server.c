#include "startup/server.h"
#include "base/settings.h"
#include "extension/compatibility.h"
#include "sapi/output_buffer.h"
#include "sapi/server.h"
#include "startup/modules.h"

bool server_start(void) {
    is_serving = true;
    server_sapi.additional_functions = compatibility_functions;
    sapi_startup(&server_sapi);
    if (modules_start(&server_sapi) != SUCCESS) return false;
    server_report_fatal_errors();
    output_buffer_install();
    return true;
}
