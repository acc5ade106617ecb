//! Collects the state and the usage of the active tenants.

use crate::admin::state::Admin;
use crate::config::Limit;
use crate::http::site::Site;
use crate::telemetry::Counter;
use crate::tenant::Usage;
use bytesize::ByteSize;
use serde::Serialize;
use std::collections::BTreeMap;

const MAX_SHOWN: usize = 200;

/// The limits that get a column, each with its heading.
pub const COLUMNS: [(Limit, &str); 5] = [
    (Limit::Cpu, "Cores"),
    (Limit::Memory, "Memory"),
    (Limit::Disk, "Disk"),
    (Limit::Workers, "Workers"),
    (Limit::ConcurrentRequests, "In flight"),
];

#[derive(Serialize)]
pub struct Status {
    version: &'static str,
    uptime_seconds: u64,
    connections: usize,
    all_tenants: usize,
    pub tenants: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub state: &'static str,
    pub requests: u64,
    pub server_errors: u64,
    usage: Vec<Usage>,
    pub refusals: BTreeMap<&'static str, u64>,
    pub errors: Vec<String>,
}

impl Status {
    /// Broken tenants come first, even if they are idle, and then the busiest.
    pub fn collect(admin: &Admin) -> Self {
        let sites = admin.server.sites.snapshot();
        let rank = |site: &Site| (site.tenant.is_unavailable(), site.tenant.context.account.load());
        let shown = sites.iter().filter(|site| site.tenant.should_report());
        let mut shown = Vec::from_iter(shown.map(|site| (rank(site), site)));
        shown.sort_by(|(one, _), (other, _)| other.0.cmp(&one.0).then(other.1.total_cmp(&one.1)));
        Self {
            version: env!("CARGO_PKG_VERSION"),
            uptime_seconds: admin.uptime().as_secs(),
            connections: admin.server.acceptor.open_connections(),
            all_tenants: sites.iter().len(),
            tenants: shown.into_iter().take(MAX_SHOWN).map(|(_, site)| Row::of(site)).collect(),
        }
    }

    pub fn summary(&self) -> String {
        let Self { version, connections, all_tenants, tenants, .. } = self;
        let uptime = humantime::format_duration(std::time::Duration::from_secs(self.uptime_seconds));
        let shown = tenants.len();
        format!("Version {version}, up {uptime}. Connections: {connections}. Tenants shown: {shown} of {all_tenants}.")
    }
}

impl Row {
    fn of(site: &Site) -> Self {
        let tenant = &site.tenant;
        let account = &tenant.context.account;
        Self {
            name: account.name().to_owned(),
            state: match tenant.context.quotas.instances.used() {
                _ if site.config().is_halted => "disabled",
                _ if tenant.is_unavailable() => "broken",
                0 => "asleep",
                _ => "running",
            },
            requests: account.counts_of(Counter::Requests).values().sum(),
            server_errors: account.counts_of(Counter::ByStatus).get("5xx").copied().unwrap_or(0),
            usage: tenant.usage(),
            refusals: account.counts_of(Counter::Refusals),
            errors: account.journal.errors(),
        }
    }

    /// Yields the usage for each of [`COLUMNS`], or None if that resource is not counted for this tenant.
    pub fn columns(&self) -> impl Iterator<Item = Option<&Usage>> {
        COLUMNS.iter().map(|(setting, _)| self.usage.iter().find(|usage| usage.setting == *setting))
    }
}

/// Formats a usage as `USED / LIMIT`.
#[expect(clippy::cast_possible_truncation, reason = "byte counts were integers before they became floats")]
pub fn describe(Usage { setting, used, limit }: &Usage) -> String {
    let amount = |amount: f64| match *setting {
        Limit::Memory | Limit::Disk => ByteSize(amount as u64).to_string(),
        Limit::Cpu => format!("{amount:.2}"),
        _ => amount.to_string(),
    };
    limit.map_or(amount(*used), |limit| format!("{} / {}", amount(*used), amount(limit)))
}
