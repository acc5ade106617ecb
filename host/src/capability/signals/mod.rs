//! Signals between a tenant's programs. They are the host's own bookkeeping: no real signal is ever sent.

mod forwarding;
mod processes;
mod state;

pub use forwarding::{forward, ignored_by_this_process};
pub use processes::{Processes, Signals};
pub use state::SIGCHLD;

use super::process::Exit;
use super::programs::Children;
use super::tasks::{CanWait, Tasks, wait_unless_signalled};
use crate::wit::Error;
use crate::wit::signals::{self, Action, Notice, Relatives};
use state::{LAST_SIGNAL, SIGSTOP, State};
use std::time::Duration;
use tokio::time::Instant;
use wasmtime::Result;
use wasmtime::component::{Accessor, HasData};

/// The exit status by which a shell reports that a signal has ended a program.
pub fn shell_status(signal: u8) -> u8 {
    128 | signal
}

pub struct SignalsView<'a> {
    pub tasks: &'a mut Tasks,
    pub children: &'a Children,
    pub processes: &'a Processes,
}

pub struct HasSignals;

impl HasData for HasSignals {
    type Data<'a> = SignalsView<'a>;
}

impl CanWait for HasSignals {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.tasks
    }
}

impl SignalsView<'_> {
    /// Changes the caller's own state, if it is a program. Traps if a signal has ended it.
    fn change<R: Default>(&self, change: impl FnOnce(&mut State) -> R) -> Result<R> {
        let Some(own) = &self.tasks.signals else { return Ok(R::default()) };
        let mut result = R::default();
        own.state.send_modify(|state| result = change(state));
        let killed_by = own.state.borrow().killed_by;
        killed_by.map_or(Ok(result), |signal| Err(wasmtime::Error::new(Exit(shell_status(signal)))))
    }
}

impl signals::Host for SignalsView<'_> {
    fn set_action(&mut self, signal: u8, action: Action) -> Result<()> {
        self.change(|state| state.set_action(signal, action))
    }

    fn set_mask(&mut self, blocked: u64) -> Result<()> {
        self.change(|state| state.set_mask(blocked))
    }

    fn set_alarm(&mut self, seconds: u32) -> Result<u32> {
        let now = Instant::now();
        let alarm = (seconds > 0).then(|| now + Duration::from_secs(seconds.into()));
        let previous = self.change(|state| std::mem::replace(&mut state.alarm, alarm))?;
        // Linux rounds to the nearest second, but never to 0, which means no alarm.
        let left = previous.map_or(0, |at| (at - now + Duration::from_millis(500)).as_secs().max(1));
        Ok(left.try_into().unwrap_or(u32::MAX))
    }

    fn take(&mut self) -> Result<Option<Notice>> {
        self.change(|state| state.take(state.deliverable()))
    }

    fn send(&mut self, target: i32, signal: u8) -> Result<Result<(), Error>> {
        if signal > LAST_SIGNAL {
            return Ok(Err(Error::Invalid));
        }
        let id = target.unsigned_abs();
        let targets = if target < 0 { self.processes.group(id) } else { Vec::from_iter(self.processes.find(id)) };
        // A child that has ended still exists until it is reaped.
        if targets.is_empty() && (target < 0 || !self.children.contains(id)) {
            return Ok(Err(Error::NotFound));
        }
        if signal == SIGSTOP {
            return Ok(Err(Error::NotPermitted));
        }
        let sender = self.tasks.signals.as_ref().map_or(0, |own| own.id);
        for target in targets {
            target.receive(Notice { signal, sender, status: None });
        }
        self.change(|_| ()).map(Ok)
    }

    fn relatives_of(&mut self, id: u32) -> Result<Option<Relatives>> {
        Ok(self.processes.find(id).map(|process| Relatives { parent: process.parent, group: process.group() }))
    }

    fn lead_group(&mut self) -> Result<()> {
        let id = self.tasks.signals.as_ref().map_or(0, |own| own.id);
        self.change(|state| state.group = id)
    }

    fn is_told_to_stop(&mut self) -> Result<bool> {
        Ok(self.tasks.signals.as_ref().is_some_and(|own| own.state.borrow().is_told_to_stop))
    }
}

impl<T> signals::HostWithStore<T> for HasSignals {
    async fn wait(
        accessor: &Accessor<T, Self>,
        among: u64,
        timeout: Option<u64>,
        share: bool,
    ) -> Result<Result<Notice, Error>> {
        let own = accessor.with(|mut access| access.get().tasks.signals.clone());
        let arrival = async {
            let own = own.ok_or(Error::NotSupported)?;
            let _ = own.state.subscribe().wait_for(|state| state.first_among(among).is_some()).await;
            let mut notice = None;
            own.state.send_modify(|state| notice = state.take(among));
            notice.ok_or(Error::Again)
        };
        let limit = timeout.map_or(Duration::MAX, Duration::from_nanos);
        let limited = async { tokio::time::timeout(limit, arrival).await.unwrap_or(Err(Error::TimedOut)) };
        wait_unless_signalled(accessor, share, limited).await
    }
}
