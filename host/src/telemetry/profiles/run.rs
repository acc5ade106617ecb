//! The profile of one request.

use crate::limits::quota::Permit;
use crate::telemetry::Account;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Run {
    pub summary: Summary,
    pub recording: Recording,
    pub account: Arc<Account>,
}

/// A line of `index.json`.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Summary {
    pub run_id: String,
    pub tenant: String,
    pub request_id: String,
    pub trace_id: Option<String>,
    pub timestamp_ms: u64,
    pub duration_ms: u64,
    pub method: String,
    pub url: String,
    /// 0 if the client left first.
    pub status: u16,
    pub user_agent: Option<String>,
    pub client_ip: String,
    pub source: Source,
    pub span_count: usize,
    pub event_count: usize,
    pub error_count: usize,
    /// The calls that never returned.
    pub leaked_count: usize,
    pub truncated: bool,
    pub oxphp_version: String,
    /// The formats in which the run is on disk.
    pub formats: Vec<String>,
}

/// What triggered a profile.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub enum Source {
    Header,
    Cookie,
    Query,
    SampleRate,
    #[default]
    Sdk,
}

impl Source {
    /// Whether the operator requested the profile. Such profiles have priority over sampled ones and those that PHP
    /// starts.
    pub(super) fn is_operator_request(self) -> bool {
        !matches!(self, Self::SampleRate | Self::Sdk)
    }

    pub fn label(self) -> &'static str {
        ["header", "cookie", "query", "sample", "sdk"][self as usize]
    }
}

pub struct Recording {
    pub functions: Vec<Function>,
    /// The calls in the order in which they started. The first is the whole request, and is its own caller.
    pub calls: Vec<Call>,
    pub notes: Vec<Note>,
    pub charge: Permit,
}

#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Function {
    pub name: String,
    pub file: String,
    pub line: u32,
}

pub struct Call {
    pub caller: usize,
    pub function: usize,
    /// The cost including callees. While the call is open, this holds the readings from its start.
    pub cost: Cost,
    pub depth: u32,
    pub is_open: bool,
    pub has_failed: bool,
}

/// Times are in nanoseconds, and the heap's growth in bytes.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub wall: i64,
    pub cpu: i64,
    pub heap: i64,
    pub peak: i64,
}

impl Cost {
    fn combine(self, other: Self, by: fn(i64, i64) -> i64) -> Self {
        let Self { wall, cpu, heap, peak } = self;
        Self {
            wall: by(wall, other.wall),
            cpu: by(cpu, other.cpu),
            heap: by(heap, other.heap),
            peak: by(peak, other.peak),
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.combine(other, i64::saturating_add)
    }

    pub(super) fn minus(self, other: Self) -> Self {
        self.combine(other, i64::saturating_sub)
    }
}

/// A tag, a mark, or a threshold that a call has passed.
#[derive(Serialize)]
pub struct Note {
    pub function: String,
    pub kind: &'static str,
    pub name: String,
    pub at_us: i64,
    pub attributes: BTreeMap<String, String>,
}
