//! Rate limiting for the log lines that a tenant can cause.

use crate::config::Limit;
use crate::limits::quota::RefusalLog;
use crate::telemetry::{Account, Counter, PerSecond, request_id};
use std::fmt::Display;
use std::sync::Arc;
use tracing::Level;

/// Logs like `tracing::event!`, naming the tenant and the request, unless it is over its rate.
macro_rules! tenant_log {
    ($log:expr, $level:ident, $($event:tt)+) => {
        if tracing::enabled!(tracing::Level::$level) && $log.admit_line(tracing::Level::$level) {
            tracing::event!(tracing::Level::$level, tenant = $log.name(), site_removed = $log.account.removal_mark(), request_id = $crate::telemetry::request_id(), $($event)+);
        }
    };
}
pub(crate) use tenant_log;

/// The rate of `limit_reached` lines for a tenant with no `log_rate`. They need one, since any client can cause them.
const REFUSALS_PER_SECOND: u32 = 10;

/// Each kind of line has its own count, so that a flood of one kind hides none of the others.
enum Kind {
    Ordinary,
    Error,
    Refusal,
}

pub struct TenantLog {
    pub account: Arc<Account>,
    lines_per_second: Option<u32>,
    /// The lines attempted in this second, indexed by `Kind`.
    attempts: [PerSecond; 3],
}

impl TenantLog {
    pub fn new(name: &str, lines_per_second: Option<u32>) -> Self {
        Self { account: Account::of(name), lines_per_second, attempts: Default::default() }
    }

    pub fn name(&self) -> &str {
        self.account.name()
    }

    pub fn admit_line(&self, level: Level) -> bool {
        self.admit(if level == Level::ERROR { Kind::Error } else { Kind::Ordinary })
    }

    fn admit(&self, kind: Kind) -> bool {
        let least = matches!(kind, Kind::Refusal).then_some(REFUSALS_PER_SECOND);
        let Some(rate) = self.lines_per_second.or(least).map(u64::from) else { return true };
        let attempts = self.attempts[kind as usize].count();
        if attempts > rate && self.lines_per_second.is_some() {
            self.account.add(Counter::Refusals, Limit::LogRate.key(), 1);
            if attempts == rate + 1 {
                let event = "limit_reached";
                let limit = Limit::LogRate.key();
                tracing::warn!(tenant = self.name(), event, limit, "dropping log lines for the rest of this second");
            }
        }
        attempts <= rate
    }

    /// Reports a refusal. `limit` is the setting to raise.
    pub fn limit_reached(&self, limit: Limit, consequence: impl Display) {
        let limit = limit.key();
        self.account.add(Counter::Refusals, limit, 1);
        if self.admit(Kind::Refusal) {
            tracing::warn!(
                tenant = self.name(),
                site_removed = self.account.removal_mark(),
                request_id = request_id(),
                event = "limit_reached",
                limit,
                "{consequence}"
            );
        }
    }
}

impl RefusalLog for TenantLog {
    fn refused(&self, setting: Limit, what: &str) {
        self.limit_reached(setting, format_args!("refused {what}"));
    }
}
