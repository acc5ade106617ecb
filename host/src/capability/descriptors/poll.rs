//! Waiting until descriptors are ready.

use crate::descriptor::Descriptor;
use crate::wit::Error;
use crate::wit::descriptors::Events;
use futures_util::future::{pending, select_all};
use rustix::event::{PollFd, PollFlags, Timespec};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A descriptor and the events to wait for. The descriptor is `None` if its number is not open.
pub type Watch = (Option<Arc<Descriptor>>, Events);

/// Waits until any descriptor is ready. Each wait registers with the reactor anew, so that the reactor remembers no
/// readiness that the guest has since consumed.
pub async fn ready(watches: &[Watch]) -> Result<Vec<Events>, Error> {
    loop {
        if let Some(events) = ready_now(watches)? {
            return Ok(events);
        }
        let mut wanted = HashMap::new();
        for (descriptor, events) in watches {
            let Some(Ok(real)) = descriptor.as_deref().map(Descriptor::pollable) else { continue };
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
        // Another task is waiting on the same descriptor, and epoll accepts each number only once.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            copy = real.try_clone_to_owned()?;
            register(copy.as_fd())
        }
        registered => registered,
    };
    registered?.ready(interest).await.map(drop)
}

/// Polls without waiting. Returns the events of each descriptor, or `None` if none is ready.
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
            Some(PollFd::from_borrowed_fd(descriptor.as_ref()?.pollable().ok()?, flags_of(*events)))
        })
        .collect();
    rustix::event::poll(&mut real, Some(&Timespec::default()))?;
    let mut polled = real.iter().map(|polled| events_of(polled.revents()));
    let events = watches.iter().map(|(descriptor, wanted)| match descriptor.as_deref().map(Descriptor::pollable) {
        None => Events::NOT_OPEN,
        Some(Ok(_)) => polled.next().unwrap_or(Events::empty()),
        Some(Err(_)) => *wanted,
    });
    let events: Vec<_> = events.collect();
    Ok(events.iter().any(|events| *events != Events::empty()).then_some(events))
}
