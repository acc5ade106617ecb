//! A built-in `sendmail`: it finds a message's recipients, and passes the message to the tenant's SMTP relay.

mod delivery;
pub mod message;
mod sendmail;
mod smtp;
mod submission;

pub use delivery::Mailer;

use super::programs::ProgramsView;
use super::tasks::{CanWait, Tasks, wait};
use crate::telemetry::request_id;
use crate::wit::{Error, mail};
use delivery::Sendmail;
use futures_util::FutureExt;
use std::sync::Arc;
use wasmtime::component::{Accessor, HasData};

pub struct MailView<'a> {
    pub programs: ProgramsView<'a>,
    pub mailer: &'a Arc<Mailer>,
}

pub struct HasMail;

impl HasData for HasMail {
    type Data<'a> = MailView<'a>;
}

impl CanWait for HasMail {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.programs.tasks
    }
}

impl MailView<'_> {
    fn sendmail(&self) -> Sendmail {
        Sendmail { mailer: self.mailer.clone(), request_id: request_id().unwrap_or_default() }
    }
}

impl mail::Host for MailView<'_> {
    fn start(&mut self, arguments: Vec<Vec<u8>>, streams: Vec<Option<u32>>) -> Result<u32, Error> {
        let permits = self.programs.charge_for_child(arguments.iter())?;
        let running = self.sendmail().run(arguments, self.programs.streams_for_child(&streams));
        Ok(self.programs.add_child(&self.programs.signals_for_child(), running.boxed(), permits))
    }
}

impl<T> mail::HostWithStore<T> for HasMail {
    async fn send(
        accessor: &Accessor<T, Self>,
        arguments: Vec<Vec<u8>>,
        input: u32,
        share: bool,
    ) -> wasmtime::Result<Result<u8, Error>> {
        let prepared = accessor.with(|mut access| {
            let view = access.get();
            Ok::<_, Error>((
                view.sendmail(),
                view.programs.descriptors.get(input)?.clone(),
                view.programs.charge_for_arguments(arguments.iter())?,
            ))
        });
        wait(accessor, share, async {
            let (sendmail, input, _memory) = prepared?;
            Ok(sendmail.run(arguments, vec![Some(input)]).await)
        })
        .await
    }
}
