//! A message as PHP writes it for sendmail, made ready for SMTP.

use crate::config::{self, HostPattern};
use anyhow::{Context, Result, ensure};
use chrono::Utc;
use lettre::Address;
use lettre::address::Envelope;
use mailparse::{MailAddr, MailHeader, MailHeaderMap};

const MAX_RECIPIENTS: usize = 100;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The time that it takes to read one grows with the square of its length.
const MAX_ADDRESS_HEADER_BYTES: usize = 8 << 10;

pub struct Message {
    pub envelope: Envelope,
    /// The name that it is sent under.
    pub host: String,
    /// Each line ends in CRLF, and so no relay can see another end to it than ours.
    pub text: Vec<u8>,
}

impl Message {
    pub fn parse(
        written: &[u8],
        sender: Option<Vec<u8>>,
        recipients: Vec<Vec<u8>>,
        to_addressees: bool,
        tenant: &config::Tenant,
    ) -> Result<Self> {
        let named = tenant.hosts.iter().find(|host| matches!(host, HostPattern::Exact(_)));
        let host = named.map_or_else(|| "localhost".to_owned(), ToString::to_string);
        let text = with_crlf(written);
        let head_length = text.windows(4).take(MAX_HEAD_BYTES).position(|bytes| bytes == b"\r\n\r\n");
        let (head, body) = text.split_at(
            head_length.with_context(|| format!("its headers do not end within {MAX_HEAD_BYTES} bytes"))? + 2,
        );
        let (headers, _) = mailparse::parse_headers(head)?;
        let is_named = |header: &MailHeader| header.get_key_raw().iter().all(|byte| (b' '..=b'~').contains(byte));
        ensure!(headers.iter().all(is_named), "a line of its headers has no name");
        ensure!(recipients.len() <= MAX_RECIPIENTS, "it may have {MAX_RECIPIENTS} recipients");

        let mut to =
            recipients.iter().map(|text| address(&String::from_utf8_lossy(text))).collect::<Result<Vec<_>>>()?;
        for name in ["To", "Cc", "Bcc"].into_iter().filter(|_| to_addressees) {
            to.extend(addresses(&headers, name)?);
        }
        ensure!((1..=MAX_RECIPIENTS).contains(&to.len()), "it must have from 1 to {MAX_RECIPIENTS} recipients");
        let author = addresses(&headers, "From").unwrap_or_default().into_iter().next();
        let sender = sender.map(|text| address(&String::from_utf8_lossy(&text))).transpose()?.or(author);
        let sender = sender.map_or_else(|| address(&format!("{}@{host}", tenant.name)), Ok)?;

        let now = Utc::now();
        let unique = format!("<{}.{:x}@{host}>", now.timestamp_micros(), crate::capability::programs::new_process_id());
        let usual = [("From", sender.to_string()), ("Date", now.to_rfc2822()), ("Message-ID", unique)];
        let lacking = usual.iter().filter(|(name, _)| headers.get_first_header(name).is_none());
        let kept = headers.iter().filter(|header| !header.get_key_ref().trim().eq_ignore_ascii_case("bcc"));
        let lines = kept
            .map(|header| (header.get_key_raw(), header.get_value_raw()))
            .chain(lacking.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        let mut text: Vec<u8> =
            lines.flat_map(|(name, value)| [name, b": ", value.trim_ascii_end(), b"\r\n"].concat()).collect();
        text.extend(body.strip_suffix(b"\r\n").unwrap_or(body));
        Ok(Self { envelope: Envelope::new(Some(sender), to)?, host, text })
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

fn address(text: &str) -> Result<Address> {
    let bare = text.trim().trim_matches(['<', '>']);
    bare.parse().ok().filter(|_| !bare.contains(char::is_control)).with_context(|| format!("`{text}` is no address"))
}

fn addresses(headers: &[MailHeader], name: &str) -> Result<Vec<Address>> {
    let mut found = Vec::new();
    for header in headers.get_all_headers(name) {
        let is_short = header.get_value_raw().len() <= MAX_ADDRESS_HEADER_BYTES;
        ensure!(is_short, "its {name} may have {MAX_ADDRESS_HEADER_BYTES} bytes");
        for entry in mailparse::addrparse_header(header).with_context(|| format!("cannot read its {name}"))?.iter() {
            let boxes = match entry {
                MailAddr::Single(single) => std::slice::from_ref(single),
                MailAddr::Group(group) => &group.addrs,
            };
            found.extend(boxes.iter().map(|single| address(&single.addr)).collect::<Result<Vec<_>>>()?);
        }
    }
    Ok(found)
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
            let Ok(message) = Message::parse(written.as_bytes(), None, Vec::new(), true, &config::Tenant::bare("shop"))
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
