#include "extension/calls/decorators.h"
#include "extension/apm/spans.h"
#include "extension/record.h"
#include "extension/response.h"
#include <zend_interfaces.h>

enum { MAX_DEPTH = 256 };

// The fields of a `Context`.
enum { PARAMETERS, RESULT };

static HashTable *registered;

// Receives a result that the caller discards. No code runs between that store and `decorators_leave`, so one is enough.
static zval unwanted_result;

bool decorators_exist(void) {
    return registered;
}

zend_class_entry *decorators_find(zend_string *lower_case_name) {
    return registered ? zend_hash_find_ptr(registered, lower_case_name) : NULL;
}

void decorators_forget(void) {
    if (registered) zend_array_destroy(registered);
    registered = NULL;
}

PHP_FUNCTION(oxphp_register_decorator) {
    zend_string *name;
    PARSE_ARGS("S", &name);
    zend_class_entry *class = zend_lookup_class(name);
    if (EG(exception)) RETURN_THROWS();
    if (!class || !zend_class_implements_interface(class, classes.AttributeInterface)) {
        php_error_docref(NULL, E_WARNING, "%s is not a class that implements %s", ZSTR_VAL(name),
                         ZSTR_VAL(classes.AttributeInterface->name));
        RETURN_FALSE;
    }
    if (!registered) registered = zend_new_array(0);
    zend_string *key = zend_string_tolower(class->name);
    zend_hash_update_ptr(registered, key, class);
    zend_string_release(key);
    calls_watch();
    RETURN_TRUE;
}

// Lists the arguments as `func_get_args()` does, followed by a variadic function's named ones. References are kept as
// references, or the function would have to copy an array that it modifies.
static void list_parameters(zend_execute_data *frame, zval *list) {
    const zend_op_array *function = &frame->func->op_array;
    array_init(list);
    for (uint32_t i = 0; i < ZEND_CALL_NUM_ARGS(frame); i++) {
        uint32_t place = i < function->num_args ? i : function->last_var + function->T + i - function->num_args;
        zval *given = ZEND_CALL_VAR_NUM(frame, place), copy;
        ZVAL_COPY(&copy, Z_ISUNDEF_P(given) ? &EG(uninitialized_zval) : given);
        zend_hash_next_index_insert(Z_ARRVAL_P(list), &copy);
    }
    if (ZEND_CALL_INFO(frame) & ZEND_CALL_HAS_EXTRA_NAMED_PARAMS)
        zend_hash_copy(Z_ARRVAL_P(list), frame->extra_named_params, zval_add_ref);
}

static zend_object *new_context(zend_execute_data *frame) {
    const zend_function *function = frame->func;
    zend_string *name = function->common.function_name, *none = ZSTR_EMPTY_ALLOC();
    zend_class_entry *class = function->common.scope;
    // In the order of the properties.
    zend_string *texts[] = {get_function_or_method_name(function),
                            zend_string_copy(class ? class->name : none),
                            zend_string_copy(class ? name : none),
                            zend_string_copy(class ? none : name),
                            current_request_id(),
                            current_trace_id()};
    enum { TEXT_COUNT = sizeof texts / sizeof *texts };
    zval object;
    struct record *context = record_new(&object, classes.Context, 0);
    object_properties_init(&context->object, classes.Context);
    for (int i = 0; i < TEXT_COUNT; i++) ZVAL_STR(PROPERTY(&context->object, i), texts[i]);
    ZVAL_LONG(PROPERTY(&context->object, TEXT_COUNT),
              Z_TYPE(frame->This) == IS_OBJECT ? Z_OBJ(frame->This)->handle : 0);
    for (int i = 0; i <= TEXT_COUNT; i++) Z_PROP_FLAG_P(PROPERTY(&context->object, i)) = 0;
    list_parameters(frame, &context->fields[PARAMETERS]);
    return &context->object;
}

static void call_with_context(zend_object *decorator, const char *method, zend_object *context) {
    zval argument;
    ZVAL_OBJ(&argument, context);
    zend_call_method(decorator, decorator->ce, NULL, method, strlen(method), NULL, 1, &argument, NULL);
}

void decorators_enter(struct call *call, zend_execute_data *frame) {
    FOR_EACH_OF_CLASS(call, classes.AttributeInterface, {
        if (!call->context && ++call->depth > MAX_DEPTH)
            RETURN_THROWING(StackOverflowException, "More than %d decorated calls are nested", MAX_DEPTH);
        if (!call->context) call->context = new_context(frame);
        call_with_context(each, "before", call->context);
        if (EG(exception)) return;
        call->decorated = i + 1;
    })
    if (call->context && !frame->return_value) frame->return_value = &unwanted_result;
}

// Calls `after()`. As for a destructor, a pending exception is set aside, and becomes the previous one of any new
// exception.
static void call_after(zend_object *decorator, zend_object *context) {
    zend_object *pending = EG(exception);
    if (pending && !instanceof_function(pending->ce, zend_ce_throwable)) return;
    const zend_op *thrown_at = EG(opline_before_exception);
    EG(exception) = NULL;
    call_with_context(decorator, "after", context);
    if (pending) EG(opline_before_exception) = thrown_at;
    if (pending && EG(exception)) {
        zend_exception_set_previous(EG(exception), pending);
    } else if (pending) {
        EG(exception) = pending;
    }
}

void decorators_leave(struct call *call, zend_execute_data *frame) {
    zval *result = frame->return_value;
    if (result && !Z_ISUNDEF_P(result)) {
        ZVAL_COPY_DEREF(&record_of(call->context)->fields[RESULT], result);
        if (result == &unwanted_result) zval_ptr_dtor(result);
    }
    if (result == &unwanted_result) frame->return_value = NULL;
    for (uint32_t i = call->decorated; i-- > 0;) {
        zend_object *each = Z_OBJ(call->attributes->arPacked[i]);
        if (instanceof_function(each->ce, classes.AttributeInterface)) call_after(each, call->context);
    }
}

PRIVATE_CONSTRUCTOR(Decorator_Context)

METHOD(Decorator_Context, getParams) {
    PARSE_NO_ARGS();
    array_init(return_value);
    ZEND_HASH_FOREACH_STR_KEY_VAL(Z_ARRVAL(RECORD->fields[PARAMETERS]), zend_string * name, zval * given) {
        zval copy;
        ZVAL_COPY_DEREF(&copy, given);
        name ? zend_hash_update(Z_ARRVAL_P(return_value), name, &copy)
             : zend_hash_next_index_insert(Z_ARRVAL_P(return_value), &copy);
    }
    ZEND_HASH_FOREACH_END();
}

METHOD(Decorator_Context, hasResult) {
    PARSE_NO_ARGS();
    RETURN_BOOL(!Z_ISUNDEF(RECORD->fields[RESULT]));
}

METHOD(Decorator_Context, getResult) {
    PARSE_NO_ARGS();
    if (!Z_ISUNDEF(RECORD->fields[RESULT])) RETURN_COPY(&RECORD->fields[RESULT]);
}
