//! The lines that a tenant can cause, held to its rate.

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

/// For a tenant with no rate of its own, since any client can cause these.
const REFUSALS_A_SECOND: u32 = 10;

/// Each is counted apart, so that a flood of one hides none of the others.
enum Kind {
    Chatter,
    Error,
    Refusal,
}

pub struct TenantLog {
    pub account: Arc<Account>,
    lines_a_second: Option<u32>,
    /// The lines of each kind.
    offered: [PerSecond; 3],
}

impl TenantLog {
    pub fn new(name: &str, lines_a_second: Option<u32>) -> Self {
        Self { account: Account::of(name), lines_a_second, offered: Default::default() }
    }

    pub fn name(&self) -> &str {
        self.account.name()
    }

    pub fn admit_line(&self, level: Level) -> bool {
        self.admit(if level == Level::ERROR { Kind::Error } else { Kind::Chatter })
    }

    fn admit(&self, kind: Kind) -> bool {
        let least = matches!(kind, Kind::Refusal).then_some(REFUSALS_A_SECOND);
        let Some(rate) = self.lines_a_second.or(least).map(u64::from) else { return true };
        let offered = self.offered[kind as usize].count();
        if offered > rate && self.lines_a_second.is_some() {
            self.account.add(Counter::Refusals, Limit::LogRate.key(), 1);
            if offered == rate + 1 {
                let (event, limit) = ("limit_reached", Limit::LogRate.key());
                tracing::warn!(tenant = self.name(), event, limit, "dropping log lines for the rest of this second");
            }
        }
        offered <= rate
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
