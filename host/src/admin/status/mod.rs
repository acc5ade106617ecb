//! The tenants that are active, the busiest first: as a page, as JSON and for a terminal.

mod page;
mod table;

use crate::config::Limit;
use crate::http::site::Site;
use crate::server::Server;
use crate::telemetry::Counter;
use crate::tenant::Usage;
use bytesize::ByteSize;
use serde::Serialize;
use std::collections::BTreeMap;

const MAX_SHOWN: usize = 200;

/// The limits that have a column, with its heading.
const COLUMNS: [(Limit, &str); 5] = [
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
    tenants: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    state: &'static str,
    requests: u64,
    server_errors: u64,
    usage: Vec<Usage>,
    refusals: BTreeMap<&'static str, u64>,
    errors: Vec<String>,
}

impl Server {
    /// Those that are out of order come first, whether or not they are active.
    pub fn status(&self) -> Status {
        let sites = self.sites();
        let rank = |site: &Site| (site.tenant.is_out_of_order(), site.tenant.context.account.load());
        let shown = sites.all().filter(|site| site.tenant.is_worth_showing());
        let mut shown = Vec::from_iter(shown.map(|site| (rank(site), site)));
        shown.sort_by(|(one, _), (other, _)| other.0.cmp(&one.0).then(other.1.total_cmp(&one.1)));
        Status {
            version: env!("CARGO_PKG_VERSION"),
            uptime_seconds: self.started.elapsed().as_secs(),
            connections: self.connections.len(),
            all_tenants: sites.all().len(),
            tenants: shown.into_iter().take(MAX_SHOWN).map(|(_, site)| Row::of(site)).collect(),
        }
    }
}

impl Status {
    fn summary(&self) -> String {
        let Self { version, connections, all_tenants, tenants, .. } = self;
        let (uptime, shown) = (std::time::Duration::from_secs(self.uptime_seconds), tenants.len());
        let uptime = humantime::format_duration(uptime);
        format!("Version {version}, up {uptime}. Connections: {connections}. Tenants shown: {shown} of {all_tenants}.")
    }
}

impl Row {
    fn of(site: &Site) -> Self {
        let (tenant, account) = (&site.tenant, &site.tenant.context.account);
        Self {
            name: account.name().to_owned(),
            state: match tenant.context.quotas.instances.used() {
                _ if site.config().is_halted => "disabled",
                _ if tenant.is_out_of_order() => "broken",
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

    /// None for what is not counted.
    fn columns(&self) -> impl Iterator<Item = Option<&Usage>> {
        COLUMNS.iter().map(|(setting, _)| self.usage.iter().find(|usage| usage.setting == *setting))
    }
}

#[expect(clippy::cast_possible_truncation, reason = "they were integers")]
fn describe(Usage { setting, used, limit }: &Usage) -> String {
    let amount = |amount: f64| match *setting {
        Limit::Memory | Limit::Disk => ByteSize(amount as u64).to_string(),
        Limit::Cpu => format!("{amount:.2}"),
        _ => amount.to_string(),
    };
    limit.map_or(amount(*used), |limit| format!("{} / {}", amount(*used), amount(limit)))
}
