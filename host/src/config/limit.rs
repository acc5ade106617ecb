//! The names of the limits that can refuse something, as logs and metrics give them to the operator.

use std::fmt::{self, Display};

/// The setting to raise when something has been refused or cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    // A tenant's `limits`.
    Body,
    ConcurrentRequests,
    Connections,
    Cpu,
    Disk,
    Fibers,
    Files,
    LogRate,
    MailRate,
    Memory,
    OpenFiles,
    Processes,
    RequestCpu,
    RequestTime,
    StreamTime,
    // A tenant's other keys.
    AsyncMaxFibers,
    AsyncQueueCapacity,
    BodyTimeoutSeconds,
    MaxQueryBody,
    QueueCapacity,
    QueueMaxWaiting,
    QueueMaxWaitingBytes,
    RequestRate,
    SharedEnabled,
    SharedMaxBytes,
    SharedMaxChannelBytes,
    SharedMaxEntries,
    SharedMaxValueSize,
    SpoolMaxBytes,
    Warmup,
    Workers,
    // The server's settings.
    DrainTimeoutSeconds,
    InternalAddr,
    MaxConnections,
    OtelBspMaxQueueSize,
    ProfilerMaxSpans,
    ServerMemory,
    // Limits that are set outside Kraal: in PHP, in the kernel, and by whoever starts the process.
    MaxExecutionTime,
    MaxMapCount,
    ProcessOpenFiles,
    // The time that a cancelled async task has to unwind. It is fixed.
    Cancellation,
}

impl Limit {
    /// The setting's name, as the operator writes it. It is also the value of the metrics' `limit` label.
    pub fn key(self) -> &'static str {
        match self {
            Self::Body => "limits.body",
            Self::ConcurrentRequests => "limits.concurrent_requests",
            Self::Connections => "limits.connections",
            Self::Cpu => "limits.cpu",
            Self::Disk => "limits.disk",
            Self::Fibers => "limits.fibers",
            Self::Files => "limits.files",
            Self::LogRate => "limits.log_rate",
            Self::MailRate => "limits.mail_rate",
            Self::Memory => "limits.memory",
            Self::OpenFiles => "limits.open_files",
            Self::Processes => "limits.processes",
            Self::RequestCpu => "limits.request_cpu",
            Self::RequestTime => "limits.request_time",
            Self::StreamTime => "limits.stream_time",
            Self::AsyncMaxFibers => "async_max_fibers",
            Self::AsyncQueueCapacity => "async_queue_capacity",
            Self::BodyTimeoutSeconds => "body_timeout_seconds",
            Self::MaxQueryBody => "max_query_body",
            Self::QueueCapacity => "queue_capacity",
            Self::QueueMaxWaiting => "queue_max_waiting",
            Self::QueueMaxWaitingBytes => "queue_max_waiting_bytes",
            Self::RequestRate => "rate_limit",
            Self::SharedEnabled => "shared_enabled",
            Self::SharedMaxBytes => "shared_max_bytes",
            Self::SharedMaxChannelBytes => "shared_max_channel_bytes",
            Self::SharedMaxEntries => "shared_max_entries",
            Self::SharedMaxValueSize => "shared_max_value_size",
            Self::SpoolMaxBytes => "spool_max_bytes",
            Self::Warmup => "warmup",
            Self::Workers => "workers",
            Self::DrainTimeoutSeconds => "drain_timeout_seconds",
            Self::InternalAddr => "internal_addr",
            Self::MaxConnections => "max_connections",
            Self::OtelBspMaxQueueSize => "otel_bsp_max_queue_size",
            Self::ProfilerMaxSpans => "profiler_max_spans",
            Self::ServerMemory => "server.memory",
            Self::MaxExecutionTime => "max_execution_time",
            Self::MaxMapCount => "vm.max_map_count",
            Self::ProcessOpenFiles => "ulimit -n",
            Self::Cancellation => "cancellation",
        }
    }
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
