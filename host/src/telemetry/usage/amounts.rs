//! The amounts that a site is billed for.

use crate::telemetry::Counter;
use serde::{Deserialize, Serialize};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What one site has used in some time. The names of the fields are part of the store's format.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Usage {
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub requests: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub request_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub response_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub socket_bytes_sent: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub socket_bytes_received: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub mails: u64,
    /// The latest measurement, if there was one in that time.
    #[serde(skip_serializing_if = "is_default")]
    pub disk_bytes: Option<u64>,
    /// Whether that measurement had to leave something out.
    #[serde(skip_serializing_if = "is_default")]
    pub disk_is_partial: bool,
}

impl Usage {
    /// What an addition to a counter adds to the bill. `None` for a counter that is not billed.
    pub(in crate::telemetry) fn of(counter: Counter, label: &str, amount: u64) -> Option<Self> {
        let mut usage = Self::default();
        let field = match (counter, label) {
            (Counter::Cpu, _) => &mut usage.cpu_ns,
            (Counter::Requests, _) => &mut usage.requests,
            (Counter::Network, "requests") => &mut usage.request_bytes,
            (Counter::Network, "responses") => &mut usage.response_bytes,
            (Counter::Network, "sent") => &mut usage.socket_bytes_sent,
            (Counter::Network, "received") => &mut usage.socket_bytes_received,
            (Counter::Mail, _) => &mut usage.mails,
            _ => return None,
        };
        *field = amount;
        Some(usage)
    }

    /// Adds the counts of `later`. A measurement of the disk replaces the one before it.
    pub fn add(&mut self, later: &Self) {
        for (total, more) in [
            (&mut self.cpu_ns, later.cpu_ns),
            (&mut self.requests, later.requests),
            (&mut self.request_bytes, later.request_bytes),
            (&mut self.response_bytes, later.response_bytes),
            (&mut self.socket_bytes_sent, later.socket_bytes_sent),
            (&mut self.socket_bytes_received, later.socket_bytes_received),
            (&mut self.mails, later.mails),
        ] {
            *total = total.saturating_add(more);
        }
        if later.disk_bytes.is_some() {
            (self.disk_bytes, self.disk_is_partial) = (later.disk_bytes, later.disk_is_partial);
        }
    }
}
