//! One generation of a tenant: its settings, limits, folders and tasks, from one start until it is replaced.
//!
//! A restart or a reload begins a new generation while the old one finishes its requests. Each has its own settings,
//! but their usage is added up, so that replacing a tenant does not multiply its limits.

use super::folders::Folders;
use super::shared_runtime::SharedRuntime;
use crate::config::{self, Limit};
use crate::context::{ServerResources, TenantContext};
use crate::limits::quota::{Permit, Quota};
use crate::runtime::{Launcher, RunQueue};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The live generations of each tenant, oldest first. The key is the tenant's `/tmp` folder, because a reload can
/// give its name to another site.
#[derive(Default)]
pub struct Generations(Mutex<HashMap<PathBuf, Vec<Weak<Generation>>>>);

impl Generations {
    fn latest(&self, key: &Path) -> Option<Arc<Generation>> {
        self.0.lock().get(key)?.iter().rev().find_map(Weak::upgrade)
    }
}

pub struct Generation {
    pub context: Arc<TenantContext>,
    pub folders: Folders,
    /// Counts the requests in flight, queued or running.
    pub requests: Arc<Quota>,
    /// Counts the connections of the tenant's clients.
    pub clients: Arc<Quota>,
    pub run_queue: Arc<RunQueue>,
    pub runtime: Arc<SharedRuntime>,
    /// The instances, jobs and other tasks that a graceful shutdown waits for.
    pub tasks: TaskTracker,
    /// Cancelled when the generation begins to shut down. Background work stops, while requests go on.
    pub closed: CancellationToken,
    /// Cancelled when no PHP may run any more. Instances are dropped wherever they are.
    pub halted: CancellationToken,
    registry: Arc<Generations>,
    /// Charges the server for the memory that even an idle tenant takes.
    _overhead: Option<Permit>,
}

impl Generation {
    /// Begins a generation that continues the counts of the tenant's previous one, if that is still alive.
    pub fn begin(
        config: config::Tenant,
        registry: &Arc<Generations>,
        runtime: &Arc<SharedRuntime>,
        resources: &ServerResources,
    ) -> Arc<Self> {
        let key = config.files.tmp.clone();
        let latest = registry.latest(&key);
        let previous = latest.as_deref();
        let context = TenantContext::succeeding(previous.map(|old| &*old.context), config, resources);
        if context.config.site.has_manifest {
            context.account.bill_to(context.config.state_name());
        }
        let limits = &context.config.limits;
        let run_queue = match previous {
            Some(old) => {
                old.run_queue.set_cores(limits.cpu);
                old.run_queue.clone()
            }
            None => runtime.executor.run_queue(limits.cpu, context.account.clone()),
        };
        let clients = match previous {
            Some(old) => old.clients.clone(),
            None => Quota::new(Limit::MaxConnections, None::<u64>).into(),
        };
        let requests = Quota::new(Limit::ConcurrentRequests, limits.concurrent_requests);
        let generation = Arc::new(Self {
            folders: Folders::new(context.clone()),
            context,
            requests: requests.continuing(previous.map(|old| &old.requests)).into(),
            clients,
            run_queue,
            runtime: runtime.clone(),
            tasks: TaskTracker::new(),
            closed: CancellationToken::new(),
            halted: CancellationToken::new(),
            registry: registry.clone(),
            _overhead: resources.quotas.charge_for_tenant(),
        });
        if !generation.context.config.is_served() {
            generation.halted.cancel();
        }
        // A tenant whose declaration could not be read has no folder, and runs nothing.
        if !key.as_os_str().is_empty() {
            registry.0.lock().entry(key).or_default().push(Arc::downgrade(&generation));
        }
        generation
    }

    /// Whether no other generation of the tenant is alive.
    pub fn is_alone(&self) -> bool {
        self.registry.0.lock().get(&self.context.config.files.tmp).is_none_or(|all| all.len() <= 1)
    }

    /// A launcher whose instances run on the tenant's run queue, and end with this generation.
    pub fn launcher(&self) -> Launcher {
        Launcher {
            runtime: self.runtime.wasm.clone(),
            run_queue: Some(self.run_queue.clone()),
            base: self.runtime.base_image(),
            tracker: self.tasks.clone(),
            halted: self.halted.clone(),
        }
    }

    /// Spawns a task on the tenant's run queue. A graceful shutdown waits for it.
    pub fn spawn(&self, task: impl Future<Output = impl Send + 'static> + Send + 'static) {
        self.run_queue.spawn(self.tasks.track_future(task)).detach();
    }

    /// Spawns a task that is dropped when the generation is closed.
    pub fn spawn_until_closed(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// Stops the background work, and retires the async workers as they run out of tasks.
    pub fn close(&self) {
        self.context.capabilities.calls.close();
        self.closed.cancel();
        self.tasks.close();
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        let key = &self.context.config.files.tmp;
        let mut by_key = self.registry.0.lock();
        let Some(all) = by_key.get_mut(key) else { return };
        all.retain(|generation| generation.strong_count() > 0);
        if all.is_empty() {
            by_key.remove(key);
        }
    }
}
