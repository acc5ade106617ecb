//! Logs the CPU count that the default numbers of threads and workers are derived from, and where it comes from.

use crate::config::{self, Config};
use nix::unistd::{SysconfVar, sysconf};

pub fn log_cpu_count(config: &Config) {
    let cpus = config::cpus();
    let host_cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten();
    let cpu_source = match rustix::thread::sched_getaffinity(None).map(|allowed| allowed.count()) {
        Ok(allowed) if cpus < allowed as usize => "cgroup quota",
        Ok(allowed) if host_cpus.is_some_and(|all| i64::from(allowed) < all) => "affinity",
        Ok(_) => "host",
        Err(_) => "unknown",
    };
    let label = |size: String, is_derived| if is_derived { size + " (auto)" } else { size };
    let only_tenant = config.tenants.first().filter(|_| !config.has_manifest);
    let php_workers = only_tenant.map(|tenant| label(tenant.pool.workers.to_string(), !config::is_set("PHP_WORKERS")));
    let tokio_workers = label(config.server.http_threads().to_string(), config.server.tokio_workers == 0);
    tracing::info!(cpus, cpu_source, host_cpus, php_workers, tokio_workers, "CPU count for default sizing");
}
