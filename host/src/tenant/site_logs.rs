//! Connects a tenant to its own access log and error log, in `log_dir`.

use crate::context::TenantContext;
use crate::filesystem::append_to_host_log;
use crate::telemetry::{QueuedLog, SiteLogs};
use anyhow::Context;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use tokio::sync::Semaphore;

/// How many logs in one `log_dir` are written at once. If its disk stalls, no more threads than these wait for it.
const WRITERS_PER_FOLDER: usize = 4;

/// From now on, the lines of all the tenant's generations go where this one's settings say.
pub fn start(context: &TenantContext) {
    let config = &context.config;
    // The paths of a tenant that is not valid may have failed their checks.
    let logs = config.log_dir.as_ref().zip(config.log_folder()).filter(|_| config.is_valid).map(|(log_dir, folder)| {
        let turns = turns_for(log_dir);
        let most = config.limits.log_size.unwrap_or(u64::MAX);
        let log = |name| {
            let path = folder.join(name);
            let append = move |lines: &[u8]| {
                append_to_host_log(&path, lines, most).with_context(|| format!("cannot write to {}", path.display()))
            };
            QueuedLog::new(&config.name, turns.clone(), Box::new(append))
        };
        Arc::new(SiteLogs { access: log("access.log"), errors: log("error.log") })
    });
    *context.account.site_logs.write() = logs;
}

fn turns_for(log_dir: &Path) -> Arc<Semaphore> {
    static BY_FOLDER: Mutex<BTreeMap<PathBuf, Weak<Semaphore>>> = Mutex::new(BTreeMap::new());
    let mut all = BY_FOLDER.lock();
    all.get(log_dir).and_then(Weak::upgrade).unwrap_or_else(|| {
        // Sweeping only at these sizes keeps the cost of an addition constant.
        if all.len().is_power_of_two() {
            all.retain(|_, turns| turns.strong_count() > 0);
        }
        let turns = Arc::new(Semaphore::new(WRITERS_PER_FOLDER));
        all.insert(log_dir.to_owned(), Arc::downgrade(&turns));
        turns
    })
}
