//! All that the host holds for one instance: the data of its `Store`.

use crate::capability::descriptors::Descriptors;
use crate::capability::job_output::JobOutput;
use crate::capability::process::{Process, Role};
use crate::capability::programs::{Children, Launch};
use crate::capability::shared::Holdings;
use crate::capability::sources::Recording;
use crate::capability::tasks::{Allowance, TaskId, Tasks};
use crate::config::Mode;
use crate::context::TenantContext;
use crate::filesystem::{Namespace, TemporaryFiles};
use crate::limits::meter::Meter;
use crate::memory::{Image, Memory};
use crate::network::Resolved;
use std::sync::Arc;
use std::time::Instant;

pub struct State {
    pub context: Arc<TenantContext>,
    pub process: Process,
    pub tasks: Tasks,
    pub memory: Memory,
    pub meter: Arc<Meter>,
    /// Only in an instance that is to become an image.
    pub recording: Option<Recording>,
    pub files: Arc<Namespace>,
    pub descriptors: Descriptors,
    pub holdings: Holdings,
    pub resolved: Resolved,
    pub temporary_files: TemporaryFiles,
    pub launcher: Box<dyn Launch>,
    /// A server's writes are logged as they come, since each may be another request's.
    pub job_output: Option<JobOutput>,
    pub children: Children,
    pub scripts_seen: u64,
    pub started: Instant,
}

impl State {
    pub fn new(
        context: Arc<TenantContext>,
        files: Arc<Namespace>,
        mut role: Role,
        image: &Arc<Image>,
        launcher: Box<dyn Launch>,
    ) -> Self {
        let meter = Arc::<Meter>::default();
        let scripts_seen = context.announcements();
        let mut state = Self {
            recording: None,
            descriptors: match &mut role {
                Role::Server { .. } | Role::AsyncWorker { .. } => Descriptors::to_log(),
                Role::CommandLine(program) => std::mem::take(&mut program.streams),
            },
            job_output: matches!(role, Role::CommandLine(_)).then(|| JobOutput::new(context.log.clone())),
            children: Children::default(),
            scripts_seen,
            launcher,
            process: Process { role, exit_reason: None },
            tasks: Tasks::new(meter.clone()),
            memory: Memory::new(&context, meter.clone(), image.clone()),
            holdings: Holdings::new(context.space.clone(), context.quotas.memory.clone()),
            resolved: Resolved::default(),
            temporary_files: TemporaryFiles::default(),
            started: Instant::now(),
            context,
            meter,
            files,
        };
        image.descriptors.iter().for_each(|kept| state.restore_descriptors(kept));
        state
    }

    /// How the instance treats its tasks. An async worker is a worker, whatever serves its tenant's requests.
    pub fn mode(&self) -> Mode {
        if let Role::AsyncWorker { .. } = self.process.role { Mode::Worker } else { self.context.config.site.mode }
    }

    /// For a program or an async task that the current task starts.
    pub fn allowance_to_pass_on(&self) -> Allowance {
        match &self.process.role {
            Role::CommandLine(program) => program.allowance,
            _ => self.tasks.allowance_of_call().unwrap_or_else(|| Allowance::of_request(&self.context.config.limits)),
        }
    }

    /// From now on, the instance shows in its tenant's metrics. One that makes an image does not.
    pub fn enrol(&mut self, index: u32) {
        let TenantContext { roster, account, .. } = &*self.context;
        self.tasks.vitals = Some(roster.enrol(index, self.mode() == Mode::Worker, account.clone()));
    }

    /// Call it when the task's export has returned.
    pub fn end_task(&mut self, id: TaskId) -> wasmtime::Result<()> {
        self.holdings.end_task(id);
        self.tasks.vitals.iter().for_each(|vitals| vitals.end(id, self.process.exit_reason.is_none()));
        self.tasks.end(id)
    }

    /// Makes this a new copy of its image. That is much quicker than another instance.
    pub fn rewind(&mut self) -> wasmtime::Result<()> {
        self.memory.rewind()?;
        self.holdings.clear();
        (self.children, self.resolved, self.process.exit_reason) = Default::default();
        self.temporary_files = TemporaryFiles::default();
        self.memory.image().clone().descriptors.iter().for_each(|kept| self.restore_descriptors(kept));
        Ok(())
    }
}
