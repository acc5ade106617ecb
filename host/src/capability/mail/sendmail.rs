//! The `sendmail` command: its options, and the two ways in which it takes messages.

use super::delivery::{Draft, Sendmail};
use super::message::Addressing;
use super::submission;
use crate::descriptor::Descriptor;
use anyhow::{Context, Result};
use rustix::net::{SocketType, sockopt};
use std::sync::Arc;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::UnixStream;

/// `EX_UNAVAILABLE` of `sysexits.h`. `EX_TEMPFAIL` is never returned, since PHP's `mail()` takes it for success.
const UNAVAILABLE: u8 = 69;

#[derive(Debug, Default, PartialEq)]
struct Options {
    addressing: Addressing,
    speaks_smtp: bool,
    /// Without `-i`, the caller has doubled each dot that starts a line.
    has_plain_dots: bool,
}

impl Options {
    /// Ignores the options that matter only to a mail queue.
    fn parse(arguments: Vec<Vec<u8>>) -> Self {
        let mut options = Self::default();
        let mut words = arguments.into_iter();
        while let Some(word) = words.next() {
            match &word[..] {
                b"--" => options.addressing.recipients.extend(words.by_ref()),
                b"-bs" => options.speaks_smtp = true,
                b"-t" => options.addressing.reads_recipients_from_headers = true,
                b"-i" | b"-oi" => options.has_plain_dots = true,
                b"-ti" | b"-it" => {
                    (options.addressing.reads_recipients_from_headers, options.has_plain_dots) = (true, true)
                }
                b"-f" | b"-r" => options.addressing.sender = words.next(),
                [b'-', b'f' | b'r', sender @ ..] => options.addressing.sender = Some(sender.to_vec()),
                [b'-', b'B' | b'C' | b'F' | b'L' | b'N' | b'O' | b'R' | b'V' | b'X'] => drop(words.next()),
                [b'-', ..] => {}
                _ => options.addressing.recipients.push(word),
            }
        }
        options
    }
}

impl Sendmail {
    /// Returns the command's exit status. `streams` are its standard input and output.
    pub async fn run(self, arguments: Vec<Vec<u8>>, streams: Vec<Option<Arc<Descriptor>>>) -> u8 {
        let stream = |number: usize| streams.get(number)?.as_deref();
        match self.take_messages(Options::parse(arguments), stream(0), stream(1)).await {
            Ok(()) => 0,
            Err(error) => {
                self.log_failure(&error);
                UNAVAILABLE
            }
        }
    }

    async fn take_messages(
        &self,
        options: Options,
        input: Option<&Descriptor>,
        output: Option<&Descriptor>,
    ) -> Result<()> {
        let log = &self.mailer.log;
        let descriptors = &self.mailer.quotas.descriptors;
        let _copies = descriptors.take_for(2, log, "to start sendmail").context("there is no descriptor for it")?;
        let mut input = BufReader::new(reader(input)?);
        if options.speaks_smtp {
            return submission::serve(self, &mut input, &mut writer(output)?).await;
        }
        let mut draft = self.read_to_end(&mut input).await?;
        if !options.has_plain_dots {
            draft.remove_dot_stuffing();
        }
        self.deliver(draft, options.addressing).await
    }

    async fn read_to_end(&self, input: &mut (impl AsyncBufRead + Unpin)) -> Result<Draft> {
        let mut draft = self.draft();
        while let part @ [_, ..] = input.fill_buf().await? {
            let length = part.len();
            draft.add(part)?;
            input.consume(length);
        }
        Ok(draft)
    }
}

/// The guest's pipes are stream sockets. A datagram socket is not accepted, since reading it here would skip the
/// firewall's check of each sender.
fn pipe(descriptor: Option<&Descriptor>) -> Result<Option<UnixStream>> {
    match descriptor {
        Some(Descriptor::Socket(socket)) if sockopt::socket_type(socket)? == SocketType::STREAM => {
            let copy = std::os::fd::AsFd::as_fd(socket).try_clone_to_owned()?;
            Ok(Some(UnixStream::from_std(copy.into())?))
        }
        _ => Ok(None),
    }
}

fn reader(descriptor: Option<&Descriptor>) -> Result<Box<dyn AsyncRead + Send + Unpin>> {
    if let Some(Descriptor::File(open)) = descriptor {
        return Ok(Box::new(tokio::fs::File::from_std(open.file().try_clone()?)));
    }
    Ok(Box::new(pipe(descriptor)?.context("sendmail's input must be a pipe or a file")?))
}

/// Replies are discarded unless the output is a pipe, since nobody can be waiting for them.
fn writer(descriptor: Option<&Descriptor>) -> Result<Box<dyn AsyncWrite + Send + Unpin>> {
    Ok(match pipe(descriptor)? {
        Some(pipe) => Box::new(pipe),
        None => Box::new(tokio::io::sink()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn no_option_or_value_of_one_is_taken_for_a_recipient() {
        let option = "-t|-i|-oi|-odb|-f s|-fs|-r s|-F name|-N never|-O mode";
        property::check((prop::collection::vec(option, 0..5), "-?[a-z]{1,3}"), |(options, recipient)| {
            let line = format!("{} -- {recipient}", options.join(" "));
            let parsed = Options::parse(line.split_whitespace().map(Vec::from).collect()).addressing;
            prop_assert_eq!(parsed.recipients, [recipient.into_bytes()]);
            prop_assert_eq!(parsed.sender.is_some(), options.iter().any(|option| option.ends_with('s')));
            Ok(())
        });
    }
}
