//! Turns SIGINT, SIGTERM and SIGHUP into an error at the next check, so that what has been begun is undone.

use crate::capability::signals::ignored_by_this_process;
use futures_util::{StreamExt, stream};
use libc::{SIGHUP, SIGINT, SIGTERM};
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tokio::signal::unix::{SignalKind, signal};

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A second signal ends the process at once, since it may be blocked on a pipe. Under `nohup`, SIGHUP stays ignored.
pub fn catch() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _context = runtime.enter();
    let ignored = ignored_by_this_process();
    let catch = |number: i32| {
        let mut arrivals = signal(SignalKind::from_raw(number))?;
        Ok(stream::poll_fn(move |context| arrivals.poll_recv(context)).map(move |()| number))
    };
    let wanted = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|number| ignored >> (number - 1) & 1 == 0);
    let mut caught = stream::select_all(wanted.map(catch).collect::<io::Result<Vec<_>>>()?);
    let watch = async move {
        while let Some(number) = caught.next().await {
            // A terminal that closes sends SIGHUP twice.
            if IS_INTERRUPTED.swap(true, Relaxed) && number != SIGHUP {
                std::process::exit(1);
            }
        }
    };
    std::thread::Builder::new().spawn(move || runtime.block_on(watch)).map(drop)
}

pub fn check() -> io::Result<()> {
    if IS_INTERRUPTED.load(Relaxed) { Err(io::Error::other("interrupted by a signal")) } else { Ok(()) }
}
