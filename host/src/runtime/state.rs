//! All that the host holds for one instance: the data of its `Store`.

use super::ticker::Ticker;
use super::{Failure, Image};
use crate::capability::process::{Process, Role};
use crate::capability::programs::{Children, Launch};
use crate::capability::tasks::Tasks;
use crate::config::{Limit, Mode};
use crate::context::TenantContext;
use crate::descriptor::Descriptors;
use crate::filesystem::{Namespace, TemporaryFiles};
use crate::limits::deadline::Verdict;
use crate::limits::meter::Meter;
use crate::memory::{Memory, PreemptionFlag};
use crate::network::Resolved;
use crate::shared_state::Handles;
use crate::sources::Recording;
use crate::telemetry::JobOutput;
use crate::wit::TaskId;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The tenant that an instance runs for.
#[derive(Clone)]
pub struct Environment {
    pub context: Arc<TenantContext>,
    pub files: Arc<Namespace>,
    pub launcher: Arc<dyn Launch>,
}

pub struct State {
    pub context: Arc<TenantContext>,
    pub process: Process,
    pub tasks: Tasks,
    pub image: Arc<Image>,
    pub memory: Memory,
    /// None until the guest has been instantiated.
    pub preemption: Option<(PreemptionFlag, Ticker)>,
    pub meter: Arc<Meter>,
    /// The files that the instance has depended on so far. Only an instance that is to become an image has this.
    pub recording: Option<Recording>,
    pub files: Arc<Namespace>,
    pub descriptors: Descriptors,
    pub handles: Handles,
    pub resolved: Resolved,
    pub temporary_files: TemporaryFiles,
    pub launcher: Arc<dyn Launch>,
    /// Joins a program's output into lines. A server has none, since each of its writes may be another request's.
    pub job_output: Option<JobOutput>,
    pub children: Children,
    /// How many of the tenant's announcements of changed scripts the instance has been given.
    pub scripts_seen: u64,
    pub started: Instant,
}

impl State {
    pub fn new(Environment { context, files, launcher }: Environment, mut role: Role, image: &Arc<Image>) -> Self {
        let meter = Arc::<Meter>::default();
        let scripts_seen = context.announcements();
        let signals = role.signals();
        let mut state = Self {
            recording: None,
            preemption: None,
            descriptors: match &mut role {
                Role::Server { .. } | Role::AsyncWorker { .. } => Descriptors::to_log(),
                Role::CommandLine(program) => std::mem::take(&mut program.streams),
            },
            job_output: matches!(role, Role::CommandLine(_)).then(|| JobOutput::new(context.log.clone())),
            children: Children::default(),
            scripts_seen,
            launcher,
            process: Process { role, exit_reason: None },
            tasks: Tasks::new(meter.clone(), signals),
            memory: Memory::new(
                &context.config,
                &context.quotas.memory,
                context.log.clone(),
                meter.clone(),
                image.memory.clone(),
                image.common_size,
            ),
            image: image.clone(),
            handles: Handles::new(context.capabilities.shared_objects.clone(), context.quotas.memory.clone()),
            resolved: Resolved::default(),
            temporary_files: TemporaryFiles::default(),
            started: Instant::now(),
            context,
            meter,
            files,
        };
        state.restore_descriptors();
        state
    }

    /// Restores the image's descriptors, and the names that its boot has looked up.
    fn restore_descriptors(&mut self) {
        let Some(kept) = &self.image.descriptors else { return };
        // Close the old ones first, so that they do not count against the new.
        self.descriptors = Descriptors::default();
        self.resolved = self.image.resolved.clone();
        let TenantContext { quotas, log, .. } = &*self.context;
        let take_permit = || quotas.open_files.take_for(1, log, "to open a file");
        self.descriptors = Descriptors::restore(kept, &self.files, take_permit, self.recording.is_some());
    }

    /// How the instance treats its tasks. An async worker is a worker, whatever serves its tenant's requests.
    pub fn mode(&self) -> Mode {
        if let Role::AsyncWorker { .. } = self.process.role { Mode::Worker } else { self.context.config.site.mode }
    }

    /// Lists the instance in its tenant's metrics. An instance that only makes an image is not listed.
    pub fn register(&mut self, index: u32) {
        let TenantContext { telemetry, account, .. } = &*self.context;
        self.tasks.stats = Some(telemetry.instances.register(index, self.mode() == Mode::Worker, account.clone()));
    }

    /// Interrupts the running task if it is past its deadline, and fails if it has ignored that for too long. `held_up`
    /// is the time for which the task has kept the instance without running.
    pub fn enforce_deadlines(&mut self, now: Instant, held_up: Duration) -> Result<(), Failure> {
        if self.tasks.signals.as_ref().is_some_and(|signals| signals.has_news()) {
            self.memory.interrupt();
        }
        self.tasks.report_stuck(now, &self.context.log);
        self.tasks.cancel_for_shutdown(&self.context.capabilities.stopping, now);
        match self.tasks.check_deadline(now, held_up) {
            Verdict::Continue => {}
            Verdict::Interrupt => self.memory.interrupt(),
            Verdict::Kill => return Err(Failure::Overdue(self.tasks.passed_limit().unwrap_or(Limit::RequestTime))),
        }
        Ok(())
    }

    /// Cleans up after a task whose export has returned.
    pub fn end_task(&mut self, id: TaskId) -> wasmtime::Result<()> {
        self.handles.end_task(id);
        if let Some(stats) = &self.tasks.stats {
            stats.end(id, self.process.exit_reason.is_none());
        }
        self.tasks.end(id)
    }

    /// Resets the instance to its image, which is much quicker than making a new instance.
    pub fn rewind(&mut self) -> wasmtime::Result<()> {
        self.memory.rewind(self.image.lasting.clone())?;
        self.handles.clear();
        self.children = Children::default();
        self.resolved = Resolved::default();
        self.process.exit_reason = None;
        self.temporary_files = TemporaryFiles::default();
        self.restore_descriptors();
        Ok(())
    }
}

impl AsMut<Memory> for State {
    fn as_mut(&mut self) -> &mut Memory {
        &mut self.memory
    }
}
