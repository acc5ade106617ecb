// The classes of `stubs/oxphp.stub.php`, and the macros for writing their methods.
#pragma once
#include <php.h>

#include <zend_exceptions.h>

// Each class's namespace and name, then its parent and its interfaces, which must be listed before it.
#define CLASSES(CLASS)                                                             \
    CLASS(Server, Worker)                                                          \
    CLASS(Server_Exception, InvalidServeContextException, spl_ce_RuntimeException) \
    CLASS(Async, AsyncException, zend_ce_exception)                                \
    CLASS(Async, BorrowException, zend_ce_exception)                               \
    CLASS(Async, TimeoutException, classes.AsyncException)                         \
    CLASS(Async, AggregateAsyncException, classes.AsyncException)                  \
    CLASS(Async, BorrowedProxy, php_json_serializable_ce)                          \
    CLASS(Http, RequestInterface)                                                  \
    CLASS(Http, Request, classes.RequestInterface)                                 \
    CLASS(Http, UploadedFileInterface)                                             \
    CLASS(Http, UploadedFile, classes.UploadedFileInterface)                       \
    CLASS(Http, SessionInterface)                                                  \
    CLASS(Http, Session, classes.SessionInterface)                                 \
    CLASS(Http, AttributesInterface)                                               \
    CLASS(Http, Attributes, classes.AttributesInterface)                           \
    CLASS(Http_Exception, NoActiveRequestException, spl_ce_RuntimeException)       \
    CLASS(Http_Exception, AsyncContextException, classes.NoActiveRequestException) \
    CLASS(Http_Exception, WorkerIdleException, classes.NoActiveRequestException)   \
    CLASS(Decorator, AttributeInterface)                                           \
    CLASS(Decorator, Context)                                                      \
    CLASS(Decorator, RejectedException, zend_ce_exception)                         \
    CLASS(Decorator, StackOverflowException, zend_ce_exception)                    \
    CLASS(Apm, Trace)                                                              \
    CLASS(Profile, Profile)                                                        \
    CLASS(Profile, Exclude)                                                        \
    CLASS(Profile, Tag)                                                            \
    CLASS(Profile, Sample)                                                         \
    CLASS(Profile, Mark)                                                           \
    CLASS(Profile, SlowThreshold)                                                  \
    CLASS(Profile, MemoryThreshold)                                                \
    CLASS(Shared, Shareable)

// These classes are registered only if shared state is enabled.
#define SHARED_CLASSES(CLASS)                                        \
    CLASS(Shared, Ordering)                                          \
    CLASS(Shared, Counter, classes.Shareable)                        \
    CLASS(Shared, Atomic, classes.Shareable)                         \
    CLASS(Shared, Flag, classes.Shareable)                           \
    CLASS(Shared, Once, classes.Shareable)                           \
    CLASS(Shared, Mutex, classes.Shareable)                          \
    CLASS(Shared, Channel, classes.Shareable, zend_ce_countable)     \
    CLASS(Shared, Map, classes.Shareable)                            \
    CLASS(Shared, Pool, classes.Shareable)                           \
    CLASS(Shared, Registry)                                          \
    CLASS(Shared, SharedException, zend_ce_exception)                \
    CLASS(Shared, StaleHandleException, classes.SharedException)     \
    CLASS(Shared, TypeException, classes.SharedException)            \
    CLASS(Shared, CapacityException, classes.SharedException)        \
    CLASS(Shared, ValueTooLargeException, classes.SharedException)   \
    CLASS(Shared, ClosedException, classes.SharedException)          \
    CLASS(Shared, PoisonedException, classes.SharedException)        \
    CLASS(Shared, UninitializedException, classes.SharedException)   \
    CLASS(Shared, InvalidOrderingException, classes.SharedException) \
    CLASS(Shared, CorruptedMutexException, classes.SharedException)  \
    CLASS(Shared, CycleException, classes.TypeException)             \
    CLASS(Shared, OperationTimeoutException, classes.AsyncException) \
    CLASS(Shared, ContentionException, classes.AsyncException)       \
    CLASS(Shared, DeadlockException, classes.AsyncException)         \
    CLASS(Shared_Once, FailureMode)                                  \
    CLASS(Shared_Once, Status)                                       \
    CLASS(Shared_Channel, SendStatus)                                \
    CLASS(Shared_Channel, RecvStatus)                                \
    CLASS(Shared_Channel, SendResult)                                \
    CLASS(Shared_Channel, RecvResult)                                \
    CLASS(Shared_Map, KeyCursor, zend_ce_iterator)                   \
    CLASS(Shared_Pool, Handle)                                       \
    CLASS(Shared_Pool, Stats)

#define DECLARE_CLASS(space, name, ...) zend_class_entry *name;

extern struct classes {
    CLASSES(DECLARE_CLASS)
    SHARED_CLASSES(DECLARE_CLASS)
} classes;

#define METHOD(class, name) \
    void zim_OxPHP_##class##_##name(zend_execute_data *execute_data, [[maybe_unused]] zval *return_value)

// Defines a method as an alias of another one in the same file.
#define ALIAS(class, name, original_class, original) \
    [[gnu::alias("zim_OxPHP_" #original_class "_" #original)]] METHOD(class, name);

#define PRIVATE_CONSTRUCTOR(class) \
    METHOD(class, __construct) {   \
        PARSE_NO_ARGS();           \
    }

// Parses the arguments with a `zend_parse_parameters` format, or returns with an exception.
#define PARSE_ARGS(format, ...) \
    if (zend_parse_parameters(ZEND_NUM_ARGS(), format, __VA_ARGS__) == FAILURE) RETURN_THROWS()
#define PARSE_NO_ARGS ZEND_PARSE_PARAMETERS_NONE

#define THIS Z_OBJ_P(ZEND_THIS)

// Throws one of the classes above. THROW evaluates to false, for use in a `return`.
#define THROW(class, ...) (zend_throw_exception_ex(classes.class, 0, __VA_ARGS__), (bool){false})
#define RETURN_THROWING(class, ...) return (void)zend_throw_exception_ex(classes.class, 0, __VA_ARGS__)
