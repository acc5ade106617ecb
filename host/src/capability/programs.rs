//! Child processes: more instances of the same tenant, or sendmail. They end when their parent does.

use super::process::{Background, Process, Program, Role, new_process_id};
use super::tasks::{CanWait, Tasks, wait};
use crate::config;
use crate::descriptor::{Descriptor, Descriptors};
use crate::limits::TenantQuotas;
use crate::limits::quota::Permit;
use crate::telemetry::TenantLog;
use crate::wit::{Error, programs};
use futures_util::future::{BoxFuture, FutureExt};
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

struct Child {
    /// The wait status, in the form of `waitpid`, once the child has ended.
    status: watch::Receiver<Option<u32>>,
    /// Sends the child a signal, which ends it. Dropping the sender ends the child too.
    signal: Option<oneshot::Sender<u8>>,
}

pub struct ProgramsView<'a> {
    pub children: &'a mut Children,
    pub descriptors: &'a Descriptors,
    pub process: &'a Process,
    pub tasks: &'a mut Tasks,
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

    /// Runs a child until `running` gives its exit status, or it gets a signal.
    pub fn add_child(&mut self, id: u32, running: BoxFuture<'static, u8>, permits: [Permit; 2]) {
        let (signal, signalled) = oneshot::channel::<u8>();
        let (ended, status) = watch::channel(None);
        let life = async move {
            let status = tokio::select! {
                status = running => u32::from(status) << 8,
                signal = signalled => signal.map_or(0, u32::from),
            };
            drop(permits);
            ended.send_replace(Some(status));
        };
        self.launcher.spawn(life.boxed());
        let children = &mut self.children.0;
        if children.len() >= MAX_CHILDREN {
            children.extract_if(.., |_, child| child.status.borrow().is_some()).next();
        }
        children.insert(id, Child { status, signal: Some(signal) });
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
        let id = new_process_id();
        let role = Role::CommandLine(Box::new(Program {
            arguments,
            environment: Some(environment),
            directory: Some(OsString::from_vec(directory).into()),
            streams: Descriptors::of(self.streams_for_child(&streams)),
            limits: self.process.limits_to_pass_on(self.tasks, &self.config.limits),
            id,
            stop: Default::default(),
            background: None,
        }));
        let running = self.launcher.run(role);
        self.add_child(id, running, permits);
        Ok(id)
    }

    fn detach(&mut self, id: u32) -> Result<(), Error> {
        let Role::CommandLine(program) = &self.process.role else { return Err(Error::NotSupported) };
        let Background { tracker, halted } = program.background.clone().ok_or(Error::NotSupported)?;
        let place = self.children.0.get_mut(&id).ok_or(Error::NotFound)?;
        let mut child = std::mem::replace(place, Child { status: watch::channel(Some(0)).1, signal: None });
        let keep = async move {
            halted.run_until_cancelled(child.status.changed()).await;
            drop(child);
        };
        self.launcher.spawn(tracker.track_future(keep).boxed());
        Ok(())
    }

    fn is_told_to_stop(&mut self) -> bool {
        self.process.is_told_to_stop()
    }

    fn stop(&mut self, id: u32, signal: u8) -> Result<(), Error> {
        let child = self.children.0.get_mut(&id).ok_or(Error::NotFound)?;
        if let Some(sender) = child.signal.take_if(|_| signal != 0) {
            let _ = sender.send(signal & 0x7f);
        }
        Ok(())
    }
}

impl<T> programs::HostWithStore<T> for HasPrograms {
    async fn await_end(
        accessor: &Accessor<T, Self>,
        id: u32,
        block: bool,
        share: bool,
    ) -> wasmtime::Result<Result<u32, Error>> {
        let status = accessor.with(|mut access| access.get().children.0.get(&id).map(|child| child.status.clone()));
        wait(accessor, share, async {
            let mut status = status.ok_or(Error::NotFound)?;
            let status = *status.wait_for(|status| status.is_some() || !block).await.map_err(|_| Error::Io)?;
            let status = status.ok_or(Error::Again)?;
            accessor.with(|mut access| access.get().children.0.remove(&id));
            Ok(status)
        })
        .await
    }
}
