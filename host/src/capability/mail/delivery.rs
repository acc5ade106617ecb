//! Sends a message through the tenant's relay, within the tenant's limits.

use super::message::{Addressing, Message, Origin};
use crate::config::{self, Limit, Relay};
use crate::limits::TenantQuotas;
use crate::limits::quota::Permit;
use crate::network::Network;
use crate::telemetry::{Counter, TenantLog, in_request, tenant_log, text};
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// Memory is charged for this many times a message's size: it is held as written, as sent, and as escaped for SMTP, and
/// the last two may be twice as long.
const COPIES: u64 = 5;

const HOUR: Duration = Duration::from_secs(3600);

/// When the messages of the last hour were sent.
#[derive(Default)]
struct Sent(VecDeque<Instant>);

impl Sent {
    fn add_one(&mut self, now: Instant, limit: u32) -> bool {
        while self.0.pop_front_if(|time| now - *time >= HOUR).is_some() {}
        let has_room = self.0.len() < limit as usize;
        if has_room {
            self.0.push_back(now);
        }
        has_room
    }
}

/// What one tenant needs to send mail. A run of sendmail keeps it, since that runs beside the instance.
pub struct Mailer {
    origin: Origin,
    relay: Option<Relay>,
    messages_an_hour: Option<u32>,
    pub(super) quotas: TenantQuotas,
    pub(super) log: Arc<TenantLog>,
    network: Arc<Network>,
    /// Shared with the tenant's earlier generations, so that a reload does not reset `limits.mail_rate`.
    sent: Arc<Mutex<Sent>>,
}

impl Mailer {
    /// `previous` belongs to the generation that this one replaces.
    pub fn new(
        config: &config::Tenant,
        quotas: &TenantQuotas,
        log: &Arc<TenantLog>,
        network: &Arc<Network>,
        previous: Option<&Self>,
    ) -> Self {
        Self {
            origin: Origin::of(config),
            relay: config.smtp.clone(),
            messages_an_hour: config.limits.mail_rate,
            quotas: quotas.clone(),
            log: log.clone(),
            network: network.clone(),
            sent: previous.map(|old| old.sent.clone()).unwrap_or_default(),
        }
    }
}

/// A message that is being read, and is charged to its tenant.
pub struct Draft {
    text: Vec<u8>,
    memory: Permit,
}

impl Draft {
    pub fn add(&mut self, part: &[u8]) -> Result<()> {
        ensure!(self.text.len() + part.len() <= MAX_MESSAGE_BYTES, "a message may have {MAX_MESSAGE_BYTES} bytes");
        let grown = self.memory.grow(part.len() as u64 * COPIES);
        grown.map_err(|setting| anyhow::anyhow!("there is no memory for it: raise `{setting}`"))?;
        self.text.extend(part);
        Ok(())
    }

    /// Undoes the doubling of each dot that starts a line.
    pub fn remove_dot_stuffing(&mut self) {
        let mut before = [b'\n'; 2];
        self.text.retain(|byte| {
            let is_second_dot = before == *b"\n." && *byte == b'.';
            before = [before[1], *byte];
            !is_second_dot
        });
    }
}

/// One run of the `sendmail` command.
pub struct Sendmail {
    pub mailer: Arc<Mailer>,
    /// The request that started the run. Another request may be running by the time that the run logs.
    pub request_id: String,
}

impl Sendmail {
    pub fn draft(&self) -> Draft {
        Draft { text: Vec::new(), memory: self.mailer.quotas.memory.empty_permit() }
    }

    /// Succeeds if the relay has taken the message for any recipient. The others are logged.
    pub async fn deliver(&self, draft: Draft, addressing: Addressing) -> Result<()> {
        let Mailer { origin, relay, messages_an_hour, quotas, log, network, sent } = &*self.mailer;
        let connections = &quotas.connections;
        let relay = relay.as_ref().context("the tenant has no `smtp` relay")?;
        let _connection =
            connections.take_for(1, log, "a connection to the relay").context("there is no connection for it")?;
        // The rate is checked first, since even an invalid message takes time to parse.
        if !messages_an_hour.is_none_or(|limit| sent.lock().add_one(Instant::now(), limit)) {
            log.limit_reached(Limit::MailRate, "refused a message");
            anyhow::bail!("the tenant has sent all that it may in an hour");
        }
        let message = Message::parse(&draft.text, addressing, origin)?;
        let refused = super::smtp::deliver(relay, network, &message).await?;
        log.account.count(Counter::Mail);
        for refusal in message.unusable.iter().chain(&refused) {
            let recipient = text(refusal.recipient.as_bytes());
            let reason = text(refusal.reason.as_bytes());
            in_request(&self.request_id, || {
                tenant_log!(log, WARN, event = "mail_failed", recipient, "cannot send mail to {recipient}: {reason}")
            });
        }
        Ok(())
    }

    pub fn log_failure(&self, error: &anyhow::Error) {
        let error = text(format!("{error:#}").as_bytes());
        in_request(&self.request_id, || {
            tenant_log!(self.mailer.log, WARN, event = "mail_failed", "cannot send mail: {error}")
        });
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
