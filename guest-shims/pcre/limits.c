#include "pcre/limits.h"
#include <ext/pcre/php_pcre.h>
#include <php_ini.h>

enum {
    // The JIT does not count a step that only moves forward, such as entering a group, but the interpreter does. So
    // `pcre.backtrack_limit` is granted once more for each this many bytes of the subject: by default, about eight
    // steps a byte. A pattern that backtracks catastrophically still exceeds it.
    BYTES_PER_GRANT = 128 << 10,
    // The JIT ignores `pcre.recursion_limit`. Its own stack holds fewer levels than this.
    MIN_DEPTH_LIMIT = 100000,
};

static bool acts_as_jit;

static PHP_INI_MH(set_jit) {
    (void)entry, (void)mh_arg1, (void)mh_arg2, (void)mh_arg3, (void)stage;
    acts_as_jit = zend_ini_parse_bool(new_value);
    return SUCCESS;
}

PHP_INI_BEGIN()
PHP_INI_ENTRY_EX("pcre.jit", "1", PHP_INI_ALL, set_jit, zend_ini_boolean_displayer_cb)
PHP_INI_END()

zend_result pcre_limits_install(void) {
    const zend_module_entry *pcre = zend_hash_str_find_ptr(&module_registry, ZEND_STRL("pcre"));
    return zend_register_ini_entries_ex(ini_entries, pcre->module_number, MODULE_PERSISTENT);
}

typeof(pcre2_match_8) __real_pcre2_match_8, __wrap_pcre2_match_8;

int __wrap_pcre2_match_8(const pcre2_code *code, PCRE2_SPTR subject, PCRE2_SIZE length, PCRE2_SIZE start,
                         uint32_t options, pcre2_match_data *data, pcre2_match_context *context) {
    if (context) {
        uint64_t steps = (uint32_t)PCRE_G(backtrack_limit);
        uint32_t depth = PCRE_G(recursion_limit);
        // Native PHP retries after an empty match with this option, which the JIT does not support.
        bool is_jit = acts_as_jit && !(options & PCRE2_ANCHORED);
        if (is_jit && length != PCRE2_ZERO_TERMINATED && start < length)
            steps += steps * (length - start) / BYTES_PER_GRANT;
        pcre2_set_match_limit(context, MIN(steps, UINT32_MAX));
        pcre2_set_depth_limit(context, is_jit ? MAX(depth, MIN_DEPTH_LIMIT) : depth);
    }
    return __real_pcre2_match_8(code, subject, length, start, options, data, context);
}
