//! Passes the real signals that `kraal run` gets on to its program.

use super::{Processes, Signals};
use crate::wit::signals::Notice;
use futures_util::stream::{self, StreamExt};
use std::convert::Infallible;
use std::{fs, io};
use tokio::signal::unix::{SignalKind, signal};

/// SIGHUP, SIGINT, SIGQUIT and SIGWINCH. A terminal sends these to a program's children too.
const FOR_THE_GROUP: [u8; 4] = [1, 2, 3, 28];

/// SIGUSR1, SIGUSR2, SIGALRM, SIGTERM and SIGCONT.
const FOR_THE_PROGRAM: [u8; 5] = [10, 12, 14, 15, 18];

/// The signals that this process was started with ignored, as by `nohup`. Call it before the process is confined.
pub fn ignored_by_this_process() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let set = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    set.and_then(|set| u64::from_str_radix(set.trim(), 16).ok()).unwrap_or(0)
}

/// Installs the handlers at once. The future forwards what they catch, and never resolves.
pub fn forward(processes: &Processes, program: &Signals) -> io::Result<impl Future<Output = Infallible>> {
    let catch = |number: u8| {
        let mut arrivals = signal(SignalKind::from_raw(number.into()))?;
        Ok(stream::poll_fn(move |cx| arrivals.poll_recv(cx)).map(move |()| number))
    };
    let caught = FOR_THE_GROUP.into_iter().chain(FOR_THE_PROGRAM).map(catch).collect::<io::Result<Vec<_>>>()?;
    let mut caught = stream::select_all(caught);
    Ok(async move {
        while let Some(signal) = caught.next().await {
            let notice = Notice { signal, sender: 0, status: None };
            if FOR_THE_GROUP.contains(&signal) {
                for member in processes.group(program.id) {
                    member.receive(notice);
                }
            } else {
                program.receive(notice);
            }
        }
        std::future::pending().await
    })
}
