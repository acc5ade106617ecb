//! What sendmail does for PHP: finds out whom a message is for, and hands it to the tenant's relay.

pub(super) mod message;
mod smtp;

use super::descriptors::Descriptor;
use super::tasks::wait;
use super::wit::{Error, mail};
use super::{Grants, Host, State};
use crate::telemetry::{in_request, request_id, tenant_log, text};
use anyhow::{Context, Result, ensure};
use message::Message;
use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use wasmtime::component::Accessor;

const MAX_MESSAGE_BYTES: u64 = 32 << 20;

/// The message as it was written, as it is sent, and as it is escaped on its way. The last two may be twice as long.
const COPIES: u64 = 5;

const HOUR: Duration = Duration::from_secs(3600);

/// When the messages of the last hour were sent.
#[derive(Default)]
pub struct Sent(VecDeque<Instant>);

impl Sent {
    fn add_one(&mut self, now: Instant, limit: u32) -> bool {
        while self.0.pop_front_if(|time| now - *time >= HOUR).is_some() {}
        let has_room = self.0.len() < limit as usize;
        self.0.extend(has_room.then_some(now));
        has_room
    }
}

impl mail::Host for State {}

impl<T> mail::HostWithStore<T> for Host {
    async fn send(
        accessor: &Accessor<T, Self>,
        file: u32,
        sender: Option<Vec<u8>>,
        recipients: Vec<Vec<u8>>,
        to_addressees: bool,
        share: bool,
    ) -> wasmtime::Result<Result<(), Error>> {
        let (grants, file) = accessor.with(|mut access| {
            let state = access.get();
            (state.grants.clone(), state.descriptors.get(file).cloned())
        });
        // Another request may have the turn meanwhile.
        let request_id = request_id().unwrap_or_default();
        wait(accessor, share, async {
            let file = file?;
            let Descriptor::File(open) = &*file else { return Err(Error::Invalid) };
            let parse = |bytes: &[u8]| Message::parse(bytes, sender, recipients, to_addressees, &grants.config);
            deliver(&grants, open.file(), parse).await.map_err(|fault| {
                in_request(&request_id, || {
                    tenant_log!(
                        grants.log,
                        WARN,
                        event = "mail_failed",
                        "cannot send mail: {}",
                        text(format!("{fault:#}").as_bytes())
                    )
                });
                Error::Io
            })
        })
        .await
    }
}

async fn deliver(grants: &Grants, file: &File, parse: impl FnOnce(&[u8]) -> Result<Message>) -> Result<()> {
    let Grants { config, log, memory, connections, .. } = grants;
    let relay = config.smtp.as_ref().context("the tenant has no `smtp` relay")?;
    let length = file.metadata()?.len();
    ensure!(length <= MAX_MESSAGE_BYTES, "a message may have {MAX_MESSAGE_BYTES} bytes");
    let _room = memory.take_for(length * COPIES, log, "a message").context("there is no memory for it")?;
    let _connection =
        connections.take_for(1, log, "a connection to the relay").context("there is no connection for it")?;
    // Before it is read, since that takes time whether it is sound or not.
    if !config.limits.mail_rate.is_none_or(|limit| grants.mail_sent.lock().add_one(Instant::now(), limit)) {
        log.limit_reached("limits.mail_rate", "refused a message");
        anyhow::bail!("the tenant has sent all that it may in an hour");
    }
    let mut bytes = vec![0; length.try_into()?];
    file.read_exact_at(&mut bytes, 0)?;
    let message = parse(&bytes)?;
    smtp::deliver(relay, &grants.network, &message).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_counts_for_an_hour_and_a_refused_one_not_at_all() {
        let (mut sent, start) = (Sent::default(), Instant::now());
        let taken = [0, 30, 59, 60, 61, 90].map(|minutes| sent.add_one(start + Duration::from_mins(minutes), 2));
        assert_eq!(taken, [true, true, false, true, false, true]);
    }
}
