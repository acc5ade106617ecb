//! A tenant's `limits`, and the names under which logs and metrics report a limit that was reached.
//!
//! To add a limit, declare its key in `Limits`, give it a `Limit` variant, and enforce it where the resource is used.

use crate::config::parse::values::{Cores, Count, Size, Time};
use crate::config::parse::{Optional, Required, settings};
use std::fmt::{self, Display};

/// Like `settings!`, and also declares `NONE`.
macro_rules! tenant_limits {
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[doc = $about:literal])+ $key:ident: $parser:ty = $default:literal,)+
    }) => {
        settings! {
            $(#[$meta])* pub struct $name { $($(#[doc = $about])+ $key: $parser = $default,)+ }
        }

        impl $name {
            /// No limit at all, which is what the tenant of a server without a manifest has.
            pub const NONE: Self = Self { $($key: None,)+ };
        }
    };
}

/// Declares `Limit`, with each variant as `Variant = "key"`.
macro_rules! limit_names {
    ($($variant:ident = $key:literal,)+) => {
        /// The setting to raise when something has been refused or cut short.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Limit {
            $($variant,)+
        }

        impl Limit {
            /// The setting's name, as the operator writes it. It is also the value of the metrics' `limit` label.
            pub fn key(self) -> &'static str {
                match self {
                    $(Self::$variant => $key,)+
                }
            }
        }
    };
}

/// The memory that one PHP instance needs to start and serve a small page.
pub const MIN_MEMORY: u64 = 32 << 20;

tenant_limits! {
    /// A tenant's resource limits. `None` means unlimited.
    pub struct Limits {
        /// The memory of all the tenant's instances, their stacks, and what the host holds for the tenant.
        memory: Required<Size<MIN_MEMORY>> = "512MiB",
        /// The cores that the tenant may use. Beyond that it is slowed, not killed.
        cpu: Required<Cores> = "1",
        /// The wall time of a request. PHP may lower it, never raise it.
        request_time: Required<Time> = "30s",
        /// The wall time of a request whose response has been flushed.
        stream_time: Required<Time> = "1h",
        /// The time that a request spends computing. By default only its wall time is limited.
        request_cpu: Optional<Time> = "",
        /// The requests to PHP that may be queued or running at once.
        concurrent_requests: Required<Count> = "256",
        /// The started `Fiber` objects that may exist at once.
        fibers: Required<Count<0>> = "1024",
        /// The outbound sockets that may be open at once.
        connections: Required<Count<0>> = "64",
        /// The WebSockets and event streams that `proxy` may have open at once.
        websockets: Required<Count<0>> = "1000",
        /// The files and directories that may be open at once.
        open_files: Required<Count> = "256",
        /// The total size of the tenant's writable directories and its `/tmp`.
        disk: Required<Size<0>> = "1GiB",
        /// The number of files, directories and links in the tenant's writable directories and its `/tmp`.
        files: Required<Count<0>> = "100000",
        /// The size of a request's body.
        body: Required<Size> = "64MiB",
        /// The lines that the tenant may log in a second.
        log_rate: Required<Count> = "100",
        /// The size at which a log in `log_dir` is renamed to `NAME.old`, and replaces the previous such file.
        log_size: Required<Size> = "1GiB",
        /// The mail messages that the tenant may send in an hour.
        mail_rate: Required<Count<0>> = "100",
        /// The PHP subprocesses that may run at once.
        processes: Required<Count<0>> = "16",
    }
}

limit_names! {
    // A tenant's `limits`.
    Body = "limits.body",
    ConcurrentRequests = "limits.concurrent_requests",
    Connections = "limits.connections",
    Cpu = "limits.cpu",
    Disk = "limits.disk",
    Fibers = "limits.fibers",
    Files = "limits.files",
    LogRate = "limits.log_rate",
    MailRate = "limits.mail_rate",
    Memory = "limits.memory",
    OpenFiles = "limits.open_files",
    Processes = "limits.processes",
    RequestCpu = "limits.request_cpu",
    RequestTime = "limits.request_time",
    StreamTime = "limits.stream_time",
    Websockets = "limits.websockets",
    // A tenant's other keys.
    AsyncMaxFibers = "async_max_fibers",
    AsyncQueueCapacity = "async_queue_capacity",
    BodyTimeoutSeconds = "body_timeout_seconds",
    MaxQueryBody = "max_query_body",
    QueueCapacity = "queue_capacity",
    QueueMaxWaiting = "queue_max_waiting",
    QueueMaxWaitingBytes = "queue_max_waiting_bytes",
    RequestRate = "rate_limit",
    SharedEnabled = "shared_enabled",
    SharedMaxBytes = "shared_max_bytes",
    SharedMaxChannelBytes = "shared_max_channel_bytes",
    SharedMaxEntries = "shared_max_entries",
    SharedMaxValueSize = "shared_max_value_size",
    SpoolMaxBytes = "spool_max_bytes",
    Warmup = "warmup",
    Workers = "workers",
    // The server's settings.
    DrainTimeoutSeconds = "drain_timeout_seconds",
    InternalAddr = "internal_addr",
    MaxConnections = "max_connections",
    OtelBspMaxQueueSize = "otel_bsp_max_queue_size",
    ProfilerMaxSpans = "profiler_max_spans",
    ServerMemory = "server.memory",
    // Limits that are set outside Kraal: in PHP, in the kernel, and by whoever starts the process.
    MaxExecutionTime = "max_execution_time",
    MaxMapCount = "vm.max_map_count",
    ProcessOpenFiles = "ulimit -n",
    // The time that a cancelled async task has to unwind. It is fixed.
    Cancellation = "cancellation",
}

impl Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.key())
    }
}

impl serde::Serialize for Limit {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.key())
    }
}
