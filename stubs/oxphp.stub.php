<?php

/**
 * OxPHP's API, as Kraal implements it. Point your IDE or PHPStan at this file, but never include it.
 *
 * Kraal's build generates the real signatures from it.
 *
 * @generate-class-entries
 */

namespace {
    function oxphp_request_id(): string {}
    function oxphp_worker_id(): int {}
    function oxphp_is_worker(): bool {}
    function oxphp_superglobals_enabled(): bool {}

    /** @return array<string, mixed> */
    function oxphp_server_info(): array {}

    /** Calls $handler for each request, until the worker retires. */
    function oxphp_worker(callable $handler): bool {}

    /** Sends the complete response now, and lets the script continue. */
    function oxphp_finish_request(): bool {}

    function oxphp_stream_flush(): bool {}
    function oxphp_is_streaming(): bool {}
    function oxphp_sleep(float $seconds): void {}
    function oxphp_usleep(int $microseconds): void {}
    function oxphp_http_request(): OxPHP\Http\Request {}

    /** Like set_time_limit(), but waiting counts too. 0 removes the limit. */
    function kraal_set_wall_time_limit(int $seconds): void {}

    /** Removes a path or a URL from the page cache. With a `*` at its end, it removes all that start so. */
    function kraal_page_cache_purge(string $pattern = "*"): void {}

    /** Lets the page cache, and no other, keep this response. Returns false if part of it has been sent. */
    function kraal_page_cache_keep(int $seconds, int $stale_seconds = 0): bool {}

    /** Runs a copy of the closure in an async worker, and returns a promise ID. */
    function oxphp_async(Closure $closure, mixed ...$args): int {}

    /** Waits for a promise's result, which can be taken only once. A timeout cancels the task. */
    function oxphp_async_await(int $promise_id, ?float $timeout = 0.0): mixed {}

    /**
     * Waits for all the promises, and returns their results by ID. The timeout applies to each promise, and a
     * failure cancels the rest.
     *
     * @param int[] $promise_ids
     * @return array<int, mixed>
     */
    function oxphp_async_await_all(array $promise_ids, ?float $timeout = 0.0): array {}

    /**
     * Waits for the first promise to finish. The others can still be awaited.
     *
     * @param int[] $promise_ids
     * @return array{id: int, value: mixed}
     */
    function oxphp_async_await_race(array $promise_ids, ?float $timeout = 0.0): array {}

    /**
     * Waits for the first promise to succeed. Those that have not finished can still be awaited.
     *
     * @param int[] $promise_ids
     * @return array{id: int, value: mixed}
     */
    function oxphp_async_await_any(array $promise_ids, ?float $timeout = 0.0): array {}

    /** Runs $callback in a new span, and passes it the span's ID. */
    function oxphp_apm_trace(string $name, callable $callback, ?array $attributes = null): mixed {}

    /** Starts a child of the innermost open span, and returns its ID, or 0 if nothing is being recorded. */
    function oxphp_apm_start(string $name, ?array $attributes = null): int {}

    function oxphp_apm_end(int $span_id): void {}
    function oxphp_apm_attribute(string $key, mixed $value, ?int $span_id = null): void {}

    function oxphp_apm_event(string $name, ?array $attributes = null, ?int $span_id = null): void {}

    function oxphp_apm_error(mixed $exception, ?int $span_id = null): void {}

    /** The code is 0 for unset, 1 for ok or 2 for an error. */
    function oxphp_apm_status(int $code, ?string $description = null, ?int $span_id = null): void {}

    function oxphp_apm_trace_id(): string {}
    function oxphp_apm_span_id(): string {}

    /** Returns the value of the `traceparent` header, for a call to another service. */
    function oxphp_apm_header(): string {}

    /** Registers an attribute class as a decorator, which then runs around every call of what it is attached to. */
    function oxphp_register_decorator(string $class): bool {}
}

namespace OxPHP\Server {
    /**
     * @strict-properties
     * @not-serializable
     */
    final class Worker
    {
        private function __construct() {}
        public static function current(): Worker {}
        public static function isWorkerMode(): bool {}
        public function serve(callable $handler): void {}
        public function id(): int {}
        public function startTime(): float {}
        public function requestCount(): int {}
        public function memoryUsage(): int {}
        public function rss(): int {}
        public function maxMemoryBytes(): int {}
        public function scheduleExit(): void {}
        public function isExitScheduled(): bool {}
        public function exitReason(): ?string {}
    }
}

namespace OxPHP\Server\Exception {
    final class InvalidServeContextException extends \RuntimeException {}
}

namespace OxPHP\Async {
    class AsyncException extends \Exception {}
    class BorrowException extends \Exception {}

    class TimeoutException extends AsyncException
    {
        private array $partialErrors = [];
        private array $cancelledPromiseIds = [];

        /** @return array<int, AsyncException> */
        public function getPartialErrors(): array {}

        /** @return array<int, int> */
        public function getCancelledPromiseIds(): array {}
    }

    class AggregateAsyncException extends AsyncException
    {
        private array $errorMap = [];

        /** @return array<int, AsyncException> */
        public function getErrors(): array {}

        /** @return array<int, AsyncException> */
        public function getErrorMap(): array {}

        /** @return array<int, int> */
        public function getPromiseIds(): array {}
    }

    /**
     * Exists only for compatibility: Kraal copies values, so it never creates one. Every use throws BorrowException.
     *
     * @strict-properties
     * @not-serializable
     */
    final class BorrowedProxy implements \JsonSerializable
    {
        public function __get(string $name): mixed {}
        public function __set(string $name, mixed $value): void {}
        public function __isset(string $name): bool {}
        public function __unset(string $name): void {}
        public function __call(string $name, array $arguments): mixed {}
        public function jsonSerialize(): mixed {}
    }
}

namespace OxPHP\Http {
    /** An HTTP request. The object can be used only while its request is running. */
    interface RequestInterface
    {
        public function method(): string;
        public function isMethod(string $method): bool;
        public function path(): string;
        public function queryString(): ?string;
        public function fullUri(): string;
        public function scheme(): string;
        public function isSecure(): bool;
        public function host(): string;
        public function port(): int;
        public function ip(): string;
        public function httpProtocol(): string;
        public function httpProtocolVersion(): string;
        public function query(?string $key = null, mixed $default = null): mixed;
        public function body(): string;
        public function contentType(): ?string;
        public function header(string $name, ?string $default = null): ?string;
        public function hasHeader(string $name): bool;
        public function cookie(string $name, ?string $default = null): ?string;
        public function file(string $name): ?UploadedFileInterface;
        public function startTime(bool $asFloat = false): int|float;
        public function attributes(): AttributesInterface;
        public function session(): ?SessionInterface;

        /** Returns the parsed form or JSON body, or one of its fields. */
        public function payload(?string $key = null, mixed $default = null): mixed;

        /** @return array<string, string> */
        public function headers(): array;

        /** @return array<string, string> */
        public function cookies(): array;

        /** @return array<int, UploadedFileInterface> */
        public function files(?string $name = null): array;
    }

    /**
     * @strict-properties
     * @not-serializable
     */
    final class Request implements RequestInterface
    {
        private function __construct() {}
        public function method(): string {}
        public function isMethod(string $method): bool {}
        public function path(): string {}
        public function pathInfo(): ?string {}
        public function scriptName(): string {}
        public function scriptFilename(): string {}
        public function queryString(): ?string {}
        public function fullUri(): string {}
        public function scheme(): string {}
        public function isSecure(): bool {}
        public function host(): string {}
        public function port(): int {}
        public function ip(): string {}
        public function httpProtocol(): string {}
        public function httpProtocolVersion(): string {}
        public function query(?string $key = null, mixed $default = null): mixed {}
        public function body(): string {}
        public function contentType(): ?string {}
        public function header(string $name, ?string $default = null): ?string {}
        public function hasHeader(string $name): bool {}
        public function cookie(string $name, ?string $default = null): ?string {}
        public function file(string $name): ?UploadedFileInterface {}
        public function startTime(bool $asFloat = false): int|float {}
        public function attributes(): AttributesInterface {}
        public function session(): ?SessionInterface {}
        public function payload(?string $key = null, mixed $default = null): mixed {}
        public function headers(): array {}
        public function cookies(): array {}
        public function files(?string $name = null): array {}
    }

    /** An uploaded file. `type()` is detected from its contents, and `clientType()` is what the client claims. */
    interface UploadedFileInterface
    {
        public function name(): string;
        public function clientType(): string;
        public function type(): string;
        public function size(): int;
        public function tmpPath(): string;
        public function error(): int;
        public function isValid(): bool;
        public function moveTo(string $path): bool;
    }

    /**
     * @strict-properties
     * @not-serializable
     */
    final class UploadedFile implements UploadedFileInterface
    {
        private function __construct() {}
        public function name(): string {}
        public function clientType(): string {}
        public function type(): string {}
        public function size(): int {}
        public function tmpPath(): string {}
        public function error(): int {}
        public function isValid(): bool {}
        public function moveTo(string $path): bool {}
    }

    /** A live view of $_SESSION. */
    interface SessionInterface
    {
        public function id(): string;
        public function name(): string;
        public function get(string $key, mixed $default = null): mixed;
        public function has(string $key): bool;

        /** @return array<string, mixed> */
        public function all(): array;
    }

    /**
     * @strict-properties
     * @not-serializable
     */
    final class Session implements SessionInterface
    {
        private function __construct() {}
        public function id(): string {}
        public function name(): string {}
        public function get(string $key, mixed $default = null): mixed {}
        public function has(string $key): bool {}
        public function all(): array {}
    }

    /** Values that belong to one Request object. */
    interface AttributesInterface
    {
        public function get(string $key, mixed $default = null): mixed;
        public function has(string $key): bool;
        public function set(string $key, mixed $value): void;
        public function remove(string $key): void;

        /** @return array<string, mixed> */
        public function all(): array;
    }

    /**
     * @strict-properties
     * @not-serializable
     */
    final class Attributes implements AttributesInterface
    {
        private function __construct() {}
        public function get(string $key, mixed $default = null): mixed {}
        public function has(string $key): bool {}
        public function set(string $key, mixed $value): void {}
        public function remove(string $key): void {}
        public function all(): array {}
    }
}

namespace OxPHP\Http\Exception {
    class NoActiveRequestException extends \RuntimeException {}
    class AsyncContextException extends NoActiveRequestException {}
    class WorkerIdleException extends NoActiveRequestException {}
}

namespace OxPHP\Shared {
    /** An object that all instances of a tenant can use. Only the classes here can implement it. */
    interface Shareable {}

    enum Ordering: int
    {
        case Relaxed = 0;
        case Acquire = 1;
        case Release = 2;
        case AcqRel = 3;
        case SeqCst = 4;
    }

    /**
     * @strict-properties
     * @not-serializable
     */
    final class Counter implements Shareable
    {
        public function __construct(int $initial = 0) {}
        public function id(): int {}
        public function get(): int {}
        public function compareAndSet(int $expect, int $new): bool {}

        /** Returns the old value. */
        public function set(int $value): int {}

        /** Returns the new value. */
        public function add(int $delta = 1): int {}
    }

    /**
     * An atomic integer. `swap()` and the `fetch…()` methods return the old value.
     *
     * @strict-properties
     * @not-serializable
     */
    final class Atomic implements Shareable
    {
        public function __construct(int $initial = 0) {}
        public function id(): int {}
        public function load(Ordering $order = Ordering::SeqCst): int {}
        public function store(int $value, Ordering $order = Ordering::SeqCst): void {}
        public function swap(int $value, Ordering $order = Ordering::SeqCst): int {}
        public function fetchAdd(int $delta, Ordering $order = Ordering::SeqCst): int {}
        public function fetchSub(int $delta, Ordering $order = Ordering::SeqCst): int {}
        public function fetchAnd(int $mask, Ordering $order = Ordering::SeqCst): int {}
        public function fetchOr(int $mask, Ordering $order = Ordering::SeqCst): int {}
        public function fetchXor(int $mask, Ordering $order = Ordering::SeqCst): int {}

        public function compareAndSet(
            int $expect,
            int $new,
            Ordering $success = Ordering::SeqCst,
            Ordering $failure = Ordering::SeqCst,
        ): bool {}
    }

    /**
     * @strict-properties
     * @not-serializable
     */
    final class Flag implements Shareable
    {
        public function __construct(bool $initial = false) {}
        public function id(): int {}
        public function load(Ordering $order = Ordering::SeqCst): bool {}
        public function store(bool $value, Ordering $order = Ordering::SeqCst): void {}
        public function swap(bool $value, Ordering $order = Ordering::SeqCst): bool {}

        public function compareAndSet(
            bool $expect,
            bool $new,
            Ordering $success = Ordering::SeqCst,
            Ordering $failure = Ordering::SeqCst,
        ): bool {}
    }

    /**
     * A value that one caller initializes, while the others wait for it.
     *
     * @strict-properties
     * @not-serializable
     */
    final class Once implements Shareable
    {
        public function __construct(Once\FailureMode $onFactoryError = Once\FailureMode::Reset) {}
        public function id(): int {}
        public function getOrInit(callable $factory): mixed {}
        public function get(): mixed {}
        public function trySet(mixed $value): bool {}
        public function status(): Once\Status {}
    }

    /**
     * A value that `$fn(mixed &$value)` edits under a lock.
     *
     * @strict-properties
     * @not-serializable
     */
    final class Mutex implements Shareable
    {
        public function __construct(mixed $initial = null) {}
        public function id(): int {}
        public function withLock(callable $fn): mixed {}
        public function tryWithLock(callable $fn): mixed {}
        public function withLockTimeout(callable $fn, int $ms): mixed {}
    }

    /**
     * A bounded queue.
     *
     * @strict-properties
     * @not-serializable
     */
    final class Channel implements Shareable, \Countable
    {
        public function __construct(int $capacity) {}
        public function id(): int {}
        public function send(mixed $value): Channel\SendResult {}
        public function trySend(mixed $value): Channel\SendResult {}
        public function sendTimeout(mixed $value, int $ms): Channel\SendResult {}
        public function recv(): Channel\RecvResult {}
        public function tryRecv(): Channel\RecvResult {}
        public function recvTimeout(int $ms): Channel\RecvResult {}
        public function close(): bool {}
        public function isClosed(): bool {}
        public function count(): int {}

        /** @param mixed[] $values */
        public function sendMany(array $values, int $ms): int {}

        /** @return array<int, mixed> */
        public function recvMany(int $max, int $ms): array {}
    }

    /**
     * A shared dictionary. Null stands for an absent key.
     *
     * @strict-properties
     * @not-serializable
     */
    final class Map implements Shareable
    {
        public function __construct(?int $maxEntries = null) {}
        public function id(): int {}
        public function get(int|string $key): mixed {}
        public function set(int|string $key, mixed $value): void {}
        public function setIfAbsent(int|string $key, mixed $value): mixed {}
        public function swap(int|string $key, mixed $value): mixed {}
        public function pop(int|string $key): mixed {}
        public function compareAndSet(int|string $key, mixed $expected, mixed $new): bool {}
        public function remove(int|string $key): bool {}
        public function clear(): int {}
        public function getMany(iterable $keys): \Iterator {}
        public function setMany(iterable $entries): int {}
        public function removeMany(iterable $keys): int {}
        public function forEach(callable $fn): void {}
        public function count(): int {}
        public function maxEntries(): ?int {}
    }

    /**
     * A pool of reusable objects. Each object stays in the instance that created it.
     *
     * @strict-properties
     * @not-serializable
     */
    final class Pool implements Shareable
    {
        public function __construct(
            callable $factory,
            ?callable $destroy = null,
            int $maxSize = 32,
            int $idleTimeoutMs = 300000,
        ) {}

        public function id(): int {}
        public function acquire(): Pool\Handle {}
        public function tryAcquire(): ?Pool\Handle {}
        public function acquireTimeout(int $ms): Pool\Handle {}
        public function with(callable $body): mixed {}
        public function withTimeout(callable $body, int $ms): mixed {}
        public function evict(): int {}
        public function stats(): Pool\Stats {}
    }

    /**
     * Shared objects by name. A factory runs only if no object is registered under its key.
     *
     * @strict-properties
     * @not-serializable
     */
    final class Registry
    {
        public function __construct() {}
        public static function counter(string $key, callable $factory): Counter {}
        public static function atomic(string $key, callable $factory): Atomic {}
        public static function flag(string $key, callable $factory): Flag {}
        public static function once(string $key, callable $factory): Once {}
        public static function mutex(string $key, callable $factory): Mutex {}
        public static function channel(string $key, callable $factory): Channel {}
        public static function map(string $key, callable $factory): Map {}
        public static function pool(string $key, callable $factory): Pool {}
        public static function global(string $key, callable $factory): Shareable {}
        public static function remove(string $key): bool {}
        public static function count(): int {}
        public static function memoryUsage(): int {}

        /** @return array<int, string> */
        public static function keys(): array {}
    }

    class SharedException extends \Exception {}
    class StaleHandleException extends SharedException {}
    class TypeException extends SharedException {}
    class CapacityException extends SharedException {}
    class ValueTooLargeException extends SharedException {}
    class ClosedException extends SharedException {}
    class PoisonedException extends SharedException {}
    class UninitializedException extends SharedException {}
    class InvalidOrderingException extends SharedException {}
    class CorruptedMutexException extends SharedException {}
    class CycleException extends TypeException {}
    class OperationTimeoutException extends \OxPHP\Async\AsyncException {}
    class ContentionException extends \OxPHP\Async\AsyncException {}
    class DeadlockException extends \OxPHP\Async\AsyncException {}
}

namespace OxPHP\Shared\Once {
    enum FailureMode: int
    {
        case Reset = 0;
        case Poison = 1;
    }

    enum Status
    {
        case Uninitialized;
        case Pending;
        case Ready;
        case Poisoned;
    }
}

namespace OxPHP\Shared\Channel {
    enum SendStatus
    {
        case Ok;
        case Full;
        case Timeout;
        case Closed;
    }

    enum RecvStatus
    {
        case Ok;
        case Empty;
        case Timeout;
        case Closed;
    }

    /**
     * @strict-properties
     * @not-serializable
     */
    final class SendResult
    {
        private function __construct() {}
        public function isOk(): bool {}
        public function isFull(): bool {}
        public function isTimeout(): bool {}
        public function isClosed(): bool {}
        public function status(): SendStatus {}
    }

    /**
     * @strict-properties
     * @not-serializable
     */
    final class RecvResult
    {
        private function __construct() {}
        public function isOk(): bool {}
        public function isEmpty(): bool {}
        public function isTimeout(): bool {}
        public function isClosed(): bool {}
        public function status(): RecvStatus {}
        public function value(): mixed {}
        public function valueOr(mixed $default): mixed {}
    }
}

namespace OxPHP\Shared\Map {
    /**
     * @strict-properties
     * @not-serializable
     */
    final class KeyCursor implements \Iterator
    {
        private function __construct() {}
        public function current(): mixed {}
        public function key(): mixed {}
        public function next(): void {}
        public function rewind(): void {}
        public function valid(): bool {}
    }
}

namespace OxPHP\Shared\Pool {
    /**
     * An object that is borrowed from a pool. Destroying the handle releases the object.
     *
     * @strict-properties
     * @not-serializable
     */
    final class Handle
    {
        private function __construct() {}
        public function get(): mixed {}
        public function release(): void {}
    }

    /**
     * @strict-properties
     * @not-serializable
     */
    final class Stats
    {
        private function __construct() {}
        public function inUse(): int {}
        public function idle(): int {}
        public function waiting(): int {}
        public function size(): int {}
        public function maxSize(): int {}
        public function utilization(): float {}
    }
}

namespace OxPHP\Decorator {
    interface AttributeInterface
    {
        public function before(Context $ctx): void;
        public function after(Context $ctx): void;
    }

    /**
     * Describes one decorated call. A property that does not apply to the call is an empty string, or 0.
     *
     * @strict-properties
     * @not-serializable
     */
    final class Context
    {
        public readonly string $target;
        public readonly string $class;
        public readonly string $method;
        public readonly string $function;
        public readonly string $requestId;
        public readonly string $traceId;
        public readonly int $objectId;

        private function __construct() {}

        /** @return mixed[] */
        public function getParams(): array {}

        public function getResult(): mixed {}
        public function hasResult(): bool {}
    }

    class RejectedException extends \Exception {}
    class StackOverflowException extends \Exception {}
}

// The numbers in #[\Attribute] are its flags: 6 allows functions and methods, 7 adds classes, and 71 is also repeatable.
namespace OxPHP\Apm {
    /**
     * Records a span for each call.
     *
     * @strict-properties
     */
    #[\Attribute(6)]
    final class Trace
    {
        public readonly ?string $name;

        public function __construct(?string $name = null) {}
    }
}

namespace OxPHP\Profile {
    /** Profiles the rest of the request, and discards what has been recorded so far. */
    function start(): void {}

    function stop(): void {}
    function pause(): void {}
    function resume(): void {}
    function is_active(): bool {}
    function mark(string $label, ?array $attrs = null): void {}
    function metric(string $name, float $value): void {}

    /**
     * Records a method although its class is excluded.
     *
     * @strict-properties
     */
    #[\Attribute(7)]
    final class Profile {}

    /**
     * Leaves a function or class out of the profile. The calls that it makes are attributed to its caller.
     *
     * @strict-properties
     */
    #[\Attribute(7)]
    final class Exclude {}

    /**
     * Adds a note to each call.
     *
     * @strict-properties
     */
    #[\Attribute(71)]
    final class Tag
    {
        public readonly string $key;
        public readonly string $value;

        public function __construct(string $key, string $value) {}
    }

    /**
     * Records only this fraction of the calls.
     *
     * @strict-properties
     */
    #[\Attribute(6)]
    final class Sample
    {
        public readonly float $rate;

        public function __construct(float $rate) {}
    }

    /**
     * Adds a mark as each call starts.
     *
     * @strict-properties
     */
    #[\Attribute(6)]
    final class Mark
    {
        public readonly ?string $label;

        public function __construct(?string $label = null) {}
    }

    /**
     * Adds a note to a call that takes at least this long.
     *
     * @strict-properties
     */
    #[\Attribute(6)]
    final class SlowThreshold
    {
        public readonly int $ms;

        public function __construct(int $ms) {}
    }

    /**
     * Adds a note to a call that grows the heap by at least this much.
     *
     * @strict-properties
     */
    #[\Attribute(6)]
    final class MemoryThreshold
    {
        public readonly int $kb;

        public function __construct(int $kb) {}
    }
}
