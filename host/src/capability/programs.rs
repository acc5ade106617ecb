//! The programs that an instance has started, which end when it does: more instances of its tenant, or sendmail.

use super::Host;
use super::descriptors::{Descriptor, Descriptors};
use super::process::{Background, Program, Role};
use super::tasks::wait;
use super::wit::{Error, programs};
use crate::context::TenantContext;
use crate::filesystem::Namespace;
use crate::limits::quota::Permit;
use crate::runtime::State;
use futures_util::future::{BoxFuture, FutureExt};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::{oneshot, watch};
use wasmtime::component::Accessor;

/// Of the children that have ended and have not been asked about, the oldest are forgotten.
const MAX_CHILDREN: usize = 1024;
const MAX_STREAMS: usize = 16;

/// What the host holds for each argument, beside its text.
const BYTES_FOR_AN_ARGUMENT: usize = 48;

/// How a capability starts an instance, which is the runtime's job.
pub trait Launch: Send + Sync {
    /// Gives its exit status.
    fn run(&self, context: Arc<TenantContext>, files: Arc<Namespace>, role: Role) -> BoxFuture<'static, u8>;

    fn start_async_worker(&self, context: Arc<TenantContext>, files: Arc<Namespace>, index: u32);

    fn spawn(&self, task: BoxFuture<'static, ()>);
}

#[derive(Default)]
pub struct Children(BTreeMap<u32, Child>);

struct Child {
    /// As `waitpid` gives it.
    status: watch::Receiver<Option<u32>>,
    /// To drop it ends the child too.
    signal: Option<oneshot::Sender<u8>>,
}

/// One that no process of the machine has.
pub fn new_process_id() -> u32 {
    const FIRST: u32 = 1 << 23;
    static STARTED: AtomicU32 = AtomicU32::new(0);
    FIRST + STARTED.fetch_add(1, Relaxed) % (1 << 30)
}

impl State {
    /// Charges for a child's arguments or variables.
    pub fn room_for_texts<'a>(&self, texts: impl Iterator<Item = &'a Vec<u8>>) -> Result<Permit, Error> {
        let bytes: usize = texts.map(|text| text.len() + BYTES_FOR_AN_ARGUMENT).sum();
        self.context.quotas.memory.take_for(bytes as u64, &self.context.log, "to start a program").ok_or(Error::Again)
    }

    pub fn room_for_child<'a>(&self, texts: impl Iterator<Item = &'a Vec<u8>>) -> Result<[Permit; 2], Error> {
        let process =
            self.context.quotas.processes.take_for(1, &self.context.log, "to start a program").ok_or(Error::Again)?;
        Ok([process, self.room_for_texts(texts)?])
    }

    pub fn streams_for_child(&self, numbers: &[Option<u32>]) -> Vec<Option<Arc<Descriptor>>> {
        numbers.iter().take(MAX_STREAMS).map(|number| self.descriptors.get((*number)?).ok().cloned()).collect()
    }

    /// Runs a child until `running` gives its exit status, or it gets a signal.
    pub fn add_child(&mut self, id: u32, running: BoxFuture<'static, u8>, shares: [Permit; 2]) {
        let (signal, signalled) = oneshot::channel::<u8>();
        let (ended, status) = watch::channel(None);
        let life = async move {
            let status = tokio::select! {
                status = running => u32::from(status) << 8,
                signal = signalled => signal.map_or(0, u32::from),
            };
            drop(shares);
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

impl programs::Host for State {
    fn start(
        &mut self,
        arguments: Vec<Vec<u8>>,
        environment: Vec<Vec<u8>>,
        directory: Vec<u8>,
        streams: Vec<Option<u32>>,
    ) -> Result<u32, Error> {
        let shares = self.room_for_child(arguments.iter().chain(&environment).chain([&directory]))?;
        let id = new_process_id();
        let role = Role::CommandLine(Box::new(Program {
            arguments,
            environment: Some(environment),
            directory: Some(OsString::from_vec(directory).into()),
            streams: Descriptors::of(self.streams_for_child(&streams)),
            allowance: self.allowance_to_pass_on(),
            id,
            stop: Default::default(),
            background: None,
        }));
        let running = self.launcher.run(self.context.clone(), self.files.clone(), role);
        self.add_child(id, running, shares);
        Ok(id)
    }

    fn detach(&mut self, id: u32) -> Result<(), Error> {
        let Role::CommandLine(program) = &self.process.role else { return Err(Error::NotSupported) };
        let Background { members, halted } = program.background.clone().ok_or(Error::NotSupported)?;
        let place = self.children.0.get_mut(&id).ok_or(Error::NotFound)?;
        let mut child = std::mem::replace(place, Child { status: watch::channel(Some(0)).1, signal: None });
        let keep = async move {
            halted.run_until_cancelled(child.status.changed()).await;
            drop(child);
        };
        self.launcher.spawn(members.track_future(keep).boxed());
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

impl<T> programs::HostWithStore<T> for Host {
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
