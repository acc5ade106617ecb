//! Child processes: more instances of the same tenant, or sendmail. They end when their parent does.

use super::process::{Background, Process, Program, Role, new_process_id};
use super::signals::{Processes, SIGCHLD, Signals};
use super::tasks::{CanWait, Tasks, wait_unless_signalled};
use crate::config;
use crate::descriptor::{Descriptor, Descriptors};
use crate::limits::TenantQuotas;
use crate::limits::quota::Permit;
use crate::telemetry::TenantLog;
use crate::wit::signals::Notice;
use crate::wit::{Error, programs};
use futures_util::future::{BoxFuture, FutureExt, select_all};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use tokio::sync::{oneshot, watch};
use wasmtime::component::{Accessor, HasData};

/// Past this many children, the oldest that has ended without being waited for is forgotten.
const MAX_CHILDREN: usize = 1024;
const MAX_STREAMS: usize = 16;

/// The host's overhead for each argument or variable, beyond its text.
const BYTES_FOR_AN_ARGUMENT: usize = 48;

/// Starts other instances of the same tenant. The runtime implements it.
pub trait Launch: Send + Sync {
    /// Runs PHP's command line, and resolves to its exit status.
    fn run(&self, role: Role) -> BoxFuture<'static, u8>;

    fn start_async_worker(&self, index: u32);

    /// Runs `task` on the tenant's share of the threads.
    fn spawn(&self, task: BoxFuture<'static, ()>);
}

#[derive(Default)]
pub struct Children(BTreeMap<u32, Child>);

impl Children {
    pub fn contains(&self, id: u32) -> bool {
        self.0.contains_key(&id)
    }
}

struct Child {
    /// The wait status, in the form of `waitpid`, once the child has ended.
    status: watch::Receiver<Option<u32>>,
    /// Dropping this ends the child.
    _leash: Option<oneshot::Sender<()>>,
}

pub struct ProgramsView<'a> {
    pub children: &'a mut Children,
    pub descriptors: &'a Descriptors,
    pub process: &'a Process,
    pub tasks: &'a mut Tasks,
    pub processes: &'a Arc<Processes>,
    pub launcher: &'a dyn Launch,
    pub config: &'a config::Tenant,
    pub quotas: &'a TenantQuotas,
    pub log: &'a TenantLog,
}

pub struct HasPrograms;

impl HasData for HasPrograms {
    type Data<'a> = ProgramsView<'a>;
}

impl CanWait for HasPrograms {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.tasks
    }
}

impl ProgramsView<'_> {
    /// Charges for a child's arguments or variables.
    pub fn charge_for_arguments<'a>(&self, texts: impl Iterator<Item = &'a Vec<u8>>) -> Result<Permit, Error> {
        let bytes: usize = texts.map(|text| text.len() + BYTES_FOR_AN_ARGUMENT).sum();
        self.quotas.memory.take_for(bytes as u64, self.log, "to start a program").ok_or(Error::Again)
    }

    pub fn charge_for_child<'a>(&self, texts: impl Iterator<Item = &'a Vec<u8>>) -> Result<[Permit; 2], Error> {
        let process = self.quotas.processes.take_for(1, self.log, "to start a program").ok_or(Error::Again)?;
        Ok([process, self.charge_for_arguments(texts)?])
    }

    pub fn streams_for_child(&self, numbers: &[Option<u32>]) -> Vec<Option<Arc<Descriptor>>> {
        numbers.iter().take(MAX_STREAMS).map(|number| self.descriptors.get((*number)?).ok().cloned()).collect()
    }

    pub fn signals_for_child(&self) -> Arc<Signals> {
        Signals::new(new_process_id(), self.tasks.signals.as_deref())
    }

    /// Runs a child until `running` gives its exit status, or a signal ends it. Returns its process ID.
    pub fn add_child(&mut self, signals: &Arc<Signals>, running: BoxFuture<'static, u8>, permits: [Permit; 2]) -> u32 {
        let id = signals.id;
        let (leash, released) = oneshot::channel();
        let (ended, status) = watch::channel(None);
        let running = self.processes.supervise(signals, running);
        let parent = self.tasks.signals.clone();
        let life = async move {
            let status = tokio::select! {
                outcome = running => outcome.map_or_else(u32::from, |status| u32::from(status) << 8),
                _ = released => 0,
            };
            drop(permits);
            ended.send_replace(Some(status));
            if let Some(parent) = parent {
                parent.receive(Notice { signal: SIGCHLD, sender: id, status: Some(status) });
            }
        };
        self.launcher.spawn(life.boxed());
        let children = &mut self.children.0;
        if children.len() >= MAX_CHILDREN {
            children.extract_if(.., |_, child| child.status.borrow().is_some()).next();
        }
        children.insert(id, Child { status, _leash: Some(leash) });
        id
    }
}

impl programs::Host for ProgramsView<'_> {
    fn start(
        &mut self,
        arguments: Vec<Vec<u8>>,
        environment: Vec<Vec<u8>>,
        directory: Vec<u8>,
        streams: Vec<Option<u32>>,
    ) -> Result<u32, Error> {
        let permits = self.charge_for_child(arguments.iter().chain(&environment).chain([&directory]))?;
        let signals = self.signals_for_child();
        let role = Role::CommandLine(Box::new(Program {
            arguments,
            environment: Some(environment),
            directory: Some(OsString::from_vec(directory).into()),
            streams: Descriptors::of(self.streams_for_child(&streams)),
            limits: self.process.limits_to_pass_on(self.tasks, &self.config.limits),
            signals: signals.clone(),
            background: None,
        }));
        let running = self.launcher.run(role);
        Ok(self.add_child(&signals, running, permits))
    }

    fn detach(&mut self, id: u32) -> Result<(), Error> {
        let Role::CommandLine(program) = &self.process.role else { return Err(Error::NotSupported) };
        let Background { tracker, halted } = program.background.clone().ok_or(Error::NotSupported)?;
        let place = self.children.0.get_mut(&id).ok_or(Error::NotFound)?;
        let mut child = std::mem::replace(place, Child { status: watch::channel(Some(0)).1, _leash: None });
        let keep = async move {
            halted.run_until_cancelled(child.status.changed()).await;
            drop(child);
        };
        self.launcher.spawn(tracker.track_future(keep).boxed());
        Ok(())
    }
}

impl<T> programs::HostWithStore<T> for HasPrograms {
    async fn await_end(
        accessor: &Accessor<T, Self>,
        wanted: u32,
        block: bool,
        share: bool,
    ) -> wasmtime::Result<Result<(u32, u32), Error>> {
        let mut statuses: Vec<_> = accessor.with(|mut access| {
            let children = access.get().children.0.range(if wanted == 0 { 0..=u32::MAX } else { wanted..=wanted });
            children.map(|(id, child)| (*id, child.status.clone())).collect()
        });
        wait_unless_signalled(accessor, share, async {
            if statuses.is_empty() {
                return Err(Error::NotFound);
            }
            loop {
                let mut ended =
                    statuses.iter_mut().filter_map(|(id, status)| Some((*id, (*status.borrow_and_update())?)));
                if let Some((id, status)) = ended.next() {
                    accessor.with(|mut access| access.get().children.0.remove(&id));
                    return Ok((id, status));
                }
                if !block {
                    return Err(Error::Again);
                }
                let changes = statuses.iter_mut().map(|(_, status)| Box::pin(status.changed()));
                select_all(changes).await.0.map_err(|_| Error::Io)?;
            }
        })
        .await
    }
}
