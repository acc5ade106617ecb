//! A message as PHP writes it for sendmail, made ready for SMTP.

use crate::capability::process::new_process_id;
use crate::config::{self, HostPattern};
use anyhow::{Context, Result, ensure};
use chrono::Utc;
use lettre::Address;
use lettre::address::Envelope;
use mailparse::{MailAddr, MailHeader, MailHeaderMap, SingleInfo};

pub const MAX_RECIPIENTS: usize = 100;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The time to parse a list of addresses grows with the square of its length.
const MAX_ADDRESS_HEADER_BYTES: usize = 8 << 10;

/// The sender and the recipients that are given outside the message: as arguments, or by SMTP commands.
#[derive(Debug, Default, PartialEq)]
pub struct Addressing {
    pub sender: Option<Vec<u8>>,
    pub recipients: Vec<Vec<u8>>,
    /// Whether to send it to the addresses in `To`, `Cc` and `Bcc` too, as `sendmail -t` does.
    pub reads_recipients_from_headers: bool,
}

/// Who a message is from, unless it says otherwise.
pub struct Origin {
    user: String,
    host: String,
}

impl Origin {
    /// The tenant's name, at the first of its hosts that is no wildcard.
    pub fn of(tenant: &config::Tenant) -> Self {
        let named = tenant.hosts.iter().find(|host| matches!(host, HostPattern::Exact(_)));
        Self { user: tenant.name.clone(), host: named.map_or_else(|| "localhost".to_owned(), ToString::to_string) }
    }
}

pub struct Message {
    pub envelope: Envelope,
    /// The host name to greet the relay with.
    pub host: String,
    /// Every line ends in CRLF, so no relay can disagree with us about where the message ends.
    pub text: Vec<u8>,
    /// The recipients that are not valid addresses.
    pub unusable: Vec<Refusal>,
}

/// A recipient that does not get a message, although others do.
pub struct Refusal {
    pub recipient: String,
    pub reason: String,
}

impl Message {
    pub fn parse(written: &[u8], addressing: Addressing, origin: &Origin) -> Result<Self> {
        let Addressing { sender, recipients, reads_recipients_from_headers } = addressing;
        let host = origin.host.clone();
        let mut text = with_crlf(written);
        // A message need have no body.
        if text.len() < MAX_HEAD_BYTES && !text.windows(4).any(|bytes| bytes == b"\r\n\r\n") {
            text.truncate(text.trim_ascii_end().len());
            text.extend(b"\r\n\r\n");
        }
        let head_length = text.windows(4).take(MAX_HEAD_BYTES).position(|bytes| bytes == b"\r\n\r\n");
        let (head, body) = text.split_at(
            head_length.with_context(|| format!("its headers do not end within {MAX_HEAD_BYTES} bytes"))? + 2,
        );
        let (headers, _) = mailparse::parse_headers(head)?;
        let is_named = |header: &MailHeader| header.get_key_raw().iter().all(|byte| (b' '..=b'~').contains(byte));
        ensure!(headers.iter().all(is_named), "a line of its headers has no name");
        ensure!(recipients.len() <= MAX_RECIPIENTS, "it may have {MAX_RECIPIENTS} recipients");

        let mut lists: Vec<&[u8]> = recipients.iter().map(Vec::as_slice).collect();
        for name in ["To", "Cc", "Bcc"].into_iter().filter(|_| reads_recipients_from_headers) {
            lists.extend(headers.get_all_headers(name).into_iter().map(MailHeader::get_value_raw));
        }
        let mut to = Vec::new();
        let mut unusable = Vec::new();
        for list in lists {
            for recipient in mailboxes(list)? {
                match address(&recipient, &host) {
                    Ok(address) => to.push(address),
                    Err(_) => unusable.push(Refusal { recipient, reason: "it is no address".into() }),
                }
            }
            ensure!(to.len() + unusable.len() <= MAX_RECIPIENTS, "it may have {MAX_RECIPIENTS} recipients");
        }
        if let ([], [first, ..]) = (&to[..], &unusable[..]) {
            anyhow::bail!("`{}` is no address", first.recipient);
        }
        ensure!(!to.is_empty(), "it has no recipient");

        let first_in = |list: &[u8]| address(mailboxes(list)?.first().context("it names nobody")?, &host);
        let author = headers.get_first_header("From").and_then(|header| first_in(header.get_value_raw()).ok());
        let author = author.map_or_else(|| address(&origin.user, &host), Ok);
        let (sender, author) = match sender {
            None => author.map(|author| (Some(author.clone()), author))?,
            // The null sender asks for no bounce.
            Some(text) if bare(&String::from_utf8_lossy(&text)).is_empty() => (None, author?),
            Some(text) => first_in(&text).map(|sender| (Some(sender.clone()), sender))?,
        };

        let now = Utc::now();
        let unique = format!("<{}.{:x}@{host}>", now.timestamp_micros(), new_process_id());
        let usual = [("From", author.to_string()), ("Date", now.to_rfc2822()), ("Message-ID", unique)];
        let lacking = usual.iter().filter(|(name, _)| headers.get_first_header(name).is_none());
        let kept = headers.iter().filter(|header| !header.get_key_ref().trim().eq_ignore_ascii_case("bcc"));
        let lines = kept
            .map(|header| (header.get_key_raw(), header.get_value_raw()))
            .chain(lacking.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        let mut text: Vec<u8> =
            lines.flat_map(|(name, value)| [name, b": ", value.trim_ascii_end(), b"\r\n"].concat()).collect();
        text.extend(body.strip_suffix(b"\r\n").unwrap_or(body));
        Ok(Self { envelope: Envelope::new(sender, to)?, host, text, unusable })
    }
}

fn with_crlf(written: &[u8]) -> Vec<u8> {
    let lines = written
        .split(|byte| *byte == b'\n')
        .flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|byte| *byte == b'\r'));
    let mut text = Vec::with_capacity(written.len());
    for line in lines {
        text.extend(line.iter().chain(b"\r\n"));
    }
    text.truncate(text.len() - 2);
    text
}

/// What is inside the angle brackets, if there are any. `mail()` puts a backslash before each.
fn bare(text: &str) -> &str {
    let inside = text.rsplit_once('<').map_or(text, |(_, inside)| inside);
    inside.trim().trim_end_matches(['>', '\\'])
}

/// A user's name alone, such as `root`, is taken to be at `host`, as sendmail takes it.
fn address(text: &str, host: &str) -> Result<Address> {
    let bare = bare(text);
    let parsed = if bare.contains('@') { bare.parse() } else { Address::new(bare, host) };
    parsed.ok().filter(|_| !bare.contains(char::is_control)).with_context(|| format!("`{text}` is no address"))
}

/// The entries of a list like `Ada <ada@a.example>, root`.
fn mailboxes(list: &[u8]) -> Result<Vec<String>> {
    ensure!(list.len() <= MAX_ADDRESS_HEADER_BYTES, "a list of addresses may have {MAX_ADDRESS_HEADER_BYTES} bytes");
    let parse = |text: &str| {
        let singles = |entry: &MailAddr| match entry {
            MailAddr::Single(single) => vec![single.clone()],
            MailAddr::Group(group) => group.addrs.clone(),
        };
        let entries = mailparse::addrparse(text).ok()?;
        Some(entries.iter().flat_map(singles).map(|SingleInfo { addr, .. }| addr).collect::<Vec<_>>())
    };
    let list = String::from_utf8_lossy(list).replace("\r\n", "");
    let mut is_quoted = false;
    let separates = |character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    };
    let entries: Vec<_> = list.split(separates).map(str::trim).filter(|entry| !entry.is_empty()).collect();
    // The parser refuses a whole list for one entry that has no domain, or takes that entry for the next one's name.
    let is_regular = list.contains(';') || entries.iter().all(|entry| entry.contains('@'));
    let one_by_one =
        || entries.iter().flat_map(|entry| parse(entry).unwrap_or_else(|| vec![(*entry).into()])).collect();
    Ok(is_regular.then(|| parse(&list)).flatten().unwrap_or_else(one_by_one))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn no_message_has_a_bare_line_break_or_shows_its_blind_copies() {
        property::check("(Bcc: hidden@b\\.example|bcc: hidden@b\\.example|X: y|\r\n|\r|\n|\\.| ){0,12}", |middle| {
            let written = format!("To: a@a.example\n{middle}\r\n\r\nbody");
            let addressing = Addressing { reads_recipients_from_headers: true, ..Addressing::default() };
            let Ok(message) =
                Message::parse(written.as_bytes(), addressing, &Origin::of(&config::Tenant::bare("shop")))
            else {
                return Ok(());
            };
            let text = String::from_utf8_lossy(&message.text).to_lowercase();
            prop_assert!(!text.replace("\r\n", "").contains(['\r', '\n']), "{text:?}");
            prop_assert!(
                !text.lines().take_while(|line| !line.is_empty()).any(|line| line.starts_with("bcc:")),
                "{text:?}"
            );
            Ok(())
        });
    }
}
