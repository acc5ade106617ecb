//! Waiting until descriptors are ready.

use super::{Descriptor, MAX_DESCRIPTORS};
use crate::capability::Host;
use crate::capability::tasks::wait;
use crate::capability::wit::Error;
use crate::capability::wit::descriptors::{self, Events};
use crate::runtime::State;
use futures_util::future::{pending, select_all};
use rustix::event::{PollFd, PollFlags, Timespec};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use wasmtime::component::Accessor;
use wasmtime::ensure;

/// A descriptor, unless its number is not open, and what it is to be ready for.
type Watch = (Option<Arc<Descriptor>>, Events);

/// What the host holds for each while the task waits.
const BYTES_FOR_A_WATCH: u64 = 32;

impl<T> descriptors::HostWithStore<T> for Host {
    async fn poll(
        accessor: &Accessor<T, Self>,
        interests: Vec<(u32, Events)>,
        timeout: Option<u64>,
        share: bool,
    ) -> wasmtime::Result<Result<Vec<Events>, Error>> {
        ensure!(interests.len() <= MAX_DESCRIPTORS, "the guest polls more descriptors than it can have");
        let watched = accessor.with(|mut access| {
            let State { descriptors: open, context, .. } = access.get();
            let charge =
                context.quotas.memory.take_for(interests.len() as u64 * BYTES_FOR_A_WATCH, &context.log, "a poll")?;
            let watches = interests.into_iter().map(|(number, events)| (open.get(number).ok().cloned(), events));
            Some((watches.collect::<Vec<Watch>>(), charge))
        });
        let Some((watches, _charge)) = watched else { return Ok(Err(Error::NoMemory)) };
        wait(accessor, share, async {
            let ready = match timeout {
                Some(0) => ready_now(&watches)?,
                Some(time) => {
                    tokio::time::timeout(Duration::from_nanos(time), ready(&watches)).await.ok().transpose()?
                }
                None => Some(ready(&watches).await?),
            };
            Ok(ready.unwrap_or_else(|| vec![Events::empty(); watches.len()]))
        })
        .await
    }
}

/// Registers with the reactor for this wait alone, so that it keeps no readiness that the guest has since used up.
async fn ready(watches: &[Watch]) -> Result<Vec<Events>, Error> {
    loop {
        if let Some(events) = ready_now(watches)? {
            return Ok(events);
        }
        let mut wanted = HashMap::new();
        for (descriptor, events) in watches {
            let Some(Ok(real)) = descriptor.as_deref().map(Descriptor::real) else { continue };
            let (_, interest) = wanted.entry(real.as_raw_fd()).or_insert((real, Interest::ERROR));
            for (event, more) in [(Events::READABLE, Interest::READABLE), (Events::WRITABLE, Interest::WRITABLE)] {
                if events.contains(event) {
                    *interest |= more;
                }
            }
        }
        if wanted.is_empty() {
            return pending().await;
        }
        select_all(wanted.into_values().map(|(real, interest)| Box::pin(event_on(real, interest)))).await.0?;
    }
}

async fn event_on(real: BorrowedFd<'_>, interest: Interest) -> io::Result<()> {
    #[expect(unsafe_code, reason = "Tokio cannot check what a borrowed descriptor guarantees")]
    // SAFETY: a `BorrowedFd` stays open and the same for as long as it lives, and the registration owns it.
    let register =
        |real| unsafe { AsyncFd::<BorrowedFd>::register_with_interest(real, interest) }.map_err(io::Error::from);
    let copy;
    let registered = match register(real) {
        // Another task waits on it too, and epoll takes each number once.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            copy = real.try_clone_to_owned()?;
            register(copy.as_fd())
        }
        registered => registered,
    };
    registered?.ready(interest).await.map(drop)
}

/// What each descriptor is ready for, if any is ready.
pub fn ready_now(watches: &[Watch]) -> Result<Option<Vec<Events>>, Error> {
    const FLAGS: [(Events, PollFlags); 4] = [
        (Events::READABLE, PollFlags::IN),
        (Events::WRITABLE, PollFlags::OUT),
        (Events::FAILED, PollFlags::ERR),
        (Events::HUNG_UP, PollFlags::HUP),
    ];
    let flags_of = |events: Events| FLAGS.iter().filter(|pair| events.contains(pair.0)).map(|pair| pair.1).collect();
    let events_of = |flags: PollFlags| {
        FLAGS.iter().filter(|pair| flags.contains(pair.1)).fold(Events::empty(), |events, pair| events | pair.0)
    };

    let mut real: Vec<_> = watches
        .iter()
        .filter_map(|(descriptor, events)| {
            Some(PollFd::from_borrowed_fd(descriptor.as_ref()?.real().ok()?, flags_of(*events)))
        })
        .collect();
    rustix::event::poll(&mut real, Some(&Timespec::default()))?;
    let mut polled = real.iter().map(|polled| events_of(polled.revents()));
    let events = watches.iter().map(|(descriptor, wanted)| match descriptor.as_deref().map(Descriptor::real) {
        None => Events::NOT_OPEN,
        Some(Ok(_)) => polled.next().unwrap_or(Events::empty()),
        Some(Err(_)) => *wanted,
    });
    let events: Vec<_> = events.collect();
    Ok(events.iter().any(|events| *events != Events::empty()).then_some(events))
}
