// `Registry`. Each key names a `Once`, whose value is the registered object.
#include "extension/callback.h"
#include "extension/shared/cells.h"
#include "extension/shared/local_pool.h"
#include <ext/spl/spl_exceptions.h>

enum { FACTORY_TIMEOUT_SECONDS = 30 };

static bool is_key(const zend_string *key) {
    if (ZSTR_LEN(key) == 0) zend_throw_exception(spl_ce_InvalidArgumentException, "The key must not be empty", 0);
    return ZSTR_LEN(key) > 0 && key_fits(ZSTR_LEN(key));
}

static void find_or_make(zend_string *key, struct callback *factory, zend_class_entry *class, zval *return_value) {
    host_shared_id_t id;
    if (!SHARED(host_shared_find_key(STRING_BYTES(key), &id, &error))) RETURN_THROWS();
    zval once;
    handle_new(&once, classes.Once, id);
    struct deadline deadline = deadline_after(to_nanoseconds(FACTORY_TIMEOUT_SECONDS, 0));
    if (!once_get_or_init(id, factory, class, deadline, return_value) && !EG(exception))
        THROW(DeadlockException, "Another's factory for this key has not returned in %d seconds",
              FACTORY_TIMEOUT_SECONDS);
    zval_ptr_dtor(&once);
}

static void get_or_create(INTERNAL_FUNCTION_PARAMETERS, zend_class_entry *class) {
    zend_string *key;
    struct callback factory;
    PARSE_ARGS("Sf", &key, CALLBACK(factory));
    if (is_key(key)) find_or_make(key, &factory, class, return_value);
    if (EG(exception) || Z_OBJCE_P(return_value) != classes.Pool) return;
    if (!local_pool_is_outdated(record_of(Z_OBJ_P(return_value))->number)) return;
    host_shared_remove_key(STRING_BYTES(key));
    zval_ptr_dtor(return_value);
    ZVAL_NULL(return_value);
    find_or_make(key, &factory, class, return_value);
}

#define GETTER(name, class)                                             \
    METHOD(Shared_Registry, name) {                                     \
        get_or_create(INTERNAL_FUNCTION_PARAM_PASSTHRU, classes.class); \
    }

GETTER(counter, Counter)
GETTER(atomic, Atomic)
GETTER(flag, Flag)
GETTER(once, Once)
GETTER(mutex, Mutex)
GETTER(channel, Channel)
GETTER(map, Map)
GETTER(pool, Pool)
GETTER(global, Shareable)

METHOD(Shared_Registry, __construct) {
    PARSE_NO_ARGS();
    THROW(SharedException, "Registry has only static methods");
}

METHOD(Shared_Registry, remove) {
    zend_string *key;
    PARSE_ARGS("S", &key);
    if (is_key(key)) RETURN_BOOL(host_shared_remove_key(STRING_BYTES(key)));
}

METHOD(Shared_Registry, keys) {
    PARSE_NO_ARGS();
    array_init(return_value);
    list_keys(NULL, Z_ARRVAL_P(return_value));
}

METHOD(Shared_Registry, count) {
    PARSE_NO_ARGS();
    host_tuple2_u64_u64_t totals;
    host_shared_totals(&totals);
    RETURN_LONG(totals.f0);
}

METHOD(Shared_Registry, memoryUsage) {
    PARSE_NO_ARGS();
    host_tuple2_u64_u64_t totals;
    host_shared_totals(&totals);
    RETURN_LONG(totals.f1);
}
