//! What sendmail does for PHP: finds out whom a message is for, and hands it to the tenant's relay.

pub mod message;
pub mod sendmail;
mod smtp;
mod submission;

use super::Host;
use super::tasks::wait;
use super::wit::{Error, mail};
use crate::runtime::State;
use crate::telemetry::request_id;
use futures_util::FutureExt;
use sendmail::Sendmail;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use wasmtime::component::Accessor;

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

impl State {
    fn sendmail(&self) -> Sendmail {
        Sendmail { context: self.context.clone(), request_id: request_id().unwrap_or_default() }
    }
}

impl mail::Host for State {
    fn start(&mut self, arguments: Vec<Vec<u8>>, streams: Vec<Option<u32>>) -> Result<u32, Error> {
        let shares = self.room_for_child(arguments.iter())?;
        let running = self.sendmail().run(arguments, self.streams_for_child(&streams));
        let id = super::programs::new_process_id();
        self.add_child(id, running.boxed(), shares);
        Ok(id)
    }
}

impl<T> mail::HostWithStore<T> for Host {
    async fn send(
        accessor: &Accessor<T, Self>,
        arguments: Vec<Vec<u8>>,
        input: u32,
        share: bool,
    ) -> wasmtime::Result<Result<u8, Error>> {
        let prepared = accessor.with(|mut access| {
            let state = access.get();
            Ok::<_, Error>((
                state.sendmail(),
                state.descriptors.get(input)?.clone(),
                state.room_for_texts(arguments.iter())?,
            ))
        });
        wait(accessor, share, async {
            let (sendmail, input, _memory) = prepared?;
            Ok(sendmail.run(arguments, vec![Some(input)]).await)
        })
        .await
    }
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
