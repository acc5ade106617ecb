//! The counters and histograms that a tenant has. Gauges are read from their sources, for each scrape.

use prometheus::{Histogram, HistogramOpts};

pub struct Definition {
    pub name: &'static str,
    pub help: &'static str,
    /// The name of the counter's label, or empty if it has none.
    pub label: &'static str,
    /// The label values that are reported as zero before they have been counted.
    pub from_zero: &'static [&'static str],
}

impl Definition {
    /// The divisor from the stored count to the reported value. Times are stored in nanoseconds and reported in
    /// seconds.
    pub fn unit(&self) -> f64 {
        if self.name.ends_with("_seconds_total") { 1e9 } else { 1.0 }
    }
}

// Each entry is `Variant: "metric name" by "label" [label values that start at zero], "help";`
macro_rules! counters {
    ($($variant:ident: $name:literal $(by $label:literal)? [$($zero:literal),*], $help:literal;)+) => {
        #[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
        pub enum Counter {
            $(#[doc = $help] $variant,)+
        }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn definition(self) -> Definition {
                match self {
                    $(Self::$variant => {
                        Definition { name: $name, help: $help, label: concat!($($label)?), from_zero: &[$($zero),*] }
                    })+
                }
            }
        }
    };
}

counters! {
    Cpu: "kraal_cpu_seconds_total" [""], "CPU time of its PHP, and of compressing its responses.";
    Throttled: "kraal_throttled_seconds_total" [""], "Time in which limits.cpu kept some of its work waiting.";
    Network: "kraal_network_bytes_total" by "flow" ["requests", "responses", "sent", "received"],
        "Bodies from and to its clients, and what its own sockets have sent and received.";
    ColdStarts: "kraal_cold_starts_total" [""], "Instances that were started while it had none.";
    Traps: "kraal_traps_total" by "cause" ["crash", "memory", "time"], "Instances that were lost.";
    Refusals: "kraal_refusals_total" by "limit" [], "Refusals, by the setting to raise.";
    PageCache: "kraal_page_cache_requests_total" by "result" [], "Requests for scripts, by what the page cache did.";
    Mail: "kraal_mail_messages_total" [], "Messages that its relay has accepted.";
    FatalErrors: "kraal_php_fatal_errors_total" [""], "Fatal errors and uncaught exceptions.";

    Requests: "oxphp_requests_total" [""], "Requests.";
    ByMethod: "oxphp_requests_by_method_total" by "method" [], "Requests, by method.";
    ByStatus: "oxphp_responses_by_status_total" by "status" [], "Responses, by class of status.";
    RequestBytes: "oxphp_request_bytes_total" [""], "Bytes of requests' bodies.";
    ResponseBytes: "oxphp_response_bytes_total" [""], "Bytes of responses' bodies, after compression.";
    Cancelled: "oxphp_request_cancelled_total" by "reason" ["client_abort", "timeout", "shutdown"],
        "Requests that were cut short.";
    AdmissionRefused: "oxphp_admission_refused_total" by "reason"
        ["queue_full", "waiting_full", "waiting_bytes", "wait_timeout", "shutting_down", "pool_unavailable"],
        "Requests that no instance was found for.";
    WaitWasted: "oxphp_admission_wait_wasted_total" [""], "Waits of the longest length in which no request started.";
    Abandoned: "oxphp_abandoned_work_total" [""], "Requests that had started when their clients left.";
    Dropped: "oxphp_dropped_requests_total" [""], "Requests that were lost with their instance.";
    Spawned: "oxphp_workers_spawned_total" [""], "Instances that were started for requests.";
    Retired: "oxphp_workers_retired_total" [""], "Instances that went because they were not needed.";
    LongRunning: "oxphp_worker_long_running_total" [], "Requests that had sent nothing after 60 s.";
    Stuck: "oxphp_worker_stuck_total" by "kind" [], "The same, by whether they were computing or waiting.";
    RateLimited: "oxphp_rate_limited_total" [""], "Requests that were refused by rate_limit.";
    PhpDenied: "oxphp_php_deny_total" [""], "Requests that were refused by php_deny_paths.";
    PathDenied: "oxphp_path_deny_total" [""], "Requests that were refused by a rule of deny or .oxphpdeny.";
    CacheHits: "oxphp_static_cache_hits_total" [""], "Files that were served from memory.";
    CacheMisses: "oxphp_static_cache_misses_total" [""], "Files that were read from the disk.";
    Compressed: "oxphp_compressed_responses_total" [""], "Responses that were compressed.";
    BytesSaved: "oxphp_compression_bytes_saved_total" [""], "Bytes that compression has saved.";
    WorkerRequests: "oxphp_worker_requests_handled_total" [], "Requests that worker scripts have handled.";
    SoftResets: "oxphp_worker_soft_resets_total" [], "Requests after which a worker went on with its application.";
    Recycles: "oxphp_worker_recycles_total" [], "Instances that asked to be replaced.";
    RecyclesByReason: "oxphp_worker_recycles_by_reason_total" by "reason" [], "The same, by reason.";
    TasksDispatched: "oxphp_async_tasks_dispatched_total" [], "Async tasks that were queued.";
    TasksCompleted: "oxphp_async_tasks_completed_total" [], "Async tasks that returned.";
    TasksFailed: "oxphp_async_tasks_failed_total" [], "Async tasks that threw, exited or were lost.";
    TasksCancelled: "oxphp_async_tasks_cancelled_total" [], "Async tasks that were cancelled before their end.";
    TasksRejected: "oxphp_async_tasks_rejected_total" [], "Async tasks that there was no room for.";
    TasksStranded: "oxphp_async_tasks_stranded_total" [], "Async tasks that did not unwind in time when cancelled.";
    TaskOutput: "oxphp_async_output_discarded_bytes_total" [], "Bytes that async tasks have printed.";
    Profiles: "oxphp_profiler_runs_total" by "source" [], "Requests that were profiled, by what asked for it.";
    ProfiledCalls: "oxphp_profiler_spans_collected_total" [], "The calls in them.";
    ProfilesTruncated: "oxphp_profiler_truncated_total" [], "Profiles that lack their later calls.";
    ProfileBytes: "oxphp_profiler_bytes_written_total" by "format" [], "Bytes of profiles that went to the disk.";
    ProfilesNotWritten: "oxphp_profiler_disk_drops_total" [], "Profiles that did not.";
    ProfilesNotPosted: "oxphp_profiler_http_push_failures_total" [], "Profiles that did not reach profiler_export_url.";
    Deadlocks: "oxphp_shared_deadlock_detected_total" [], "Deadlocks between shared objects.";
}

/// The durations of which each tenant has a histogram.
#[derive(Clone, Copy)]
pub enum Latency {
    Request,
    QueueWait,
    Handler,
}

impl Latency {
    pub const ALL: [Self; 3] = [Self::Request, Self::QueueWait, Self::Handler];

    pub fn histogram(self) -> Option<Histogram> {
        let (name, help, buckets): (_, _, &[f64]) = match self {
            Self::Request => (
                "oxphp_request_duration_us",
                "Microseconds until a response's head was ready.",
                &[100., 500., 1e3, 2500., 5e3, 1e4, 2.5e4, 5e4, 1e5, 2.5e5, 5e5, 1e6],
            ),
            Self::QueueWait => (
                "oxphp_queue_wait_us",
                "Microseconds until an instance took a request.",
                &[50., 100., 250., 500., 1e3, 2500., 5e3, 1e4, 5e4, 1e5, 2.5e5, 5e5, 1e6],
            ),
            Self::Handler => (
                "oxphp_worker_request_duration_us",
                "Microseconds in a worker script's handler.",
                &[100., 250., 500., 1e3, 2500., 5e3, 1e4, 2.5e4, 5e4],
            ),
        };
        Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets.to_vec())).ok()
    }
}
