//! `sendmail -bs`: the server's side of SMTP, on standard input and output.

use super::delivery::{Draft, Sendmail};
use super::message::{Addressing, MAX_RECIPIENTS};
use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

/// Twice what RFC 5321 allows a command. A longer line of a message is read in parts.
const MAX_LINE_BYTES: u64 = 1024;

/// A peer that sends this many invalid commands is not a mail client.
const MAX_ERRORS: u32 = 20;

pub async fn serve(
    sendmail: &Sendmail,
    input: &mut BufReader<impl AsyncRead + Unpin>,
    output: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    let mut addressing = Addressing::default();
    let mut errors = 0;
    output.write_all(b"220 localhost ESMTP Kraal\r\n").await?;
    while let Some(line) = read_line(input).await? {
        let verb = line.get(..4).unwrap_or_default().to_ascii_uppercase();
        let reply = match (&verb[..], path_in(&line)) {
            (b"QUIT", _) => {
                // The client may have closed its end already.
                let _ = output.write_all(b"221 Goodbye\r\n").await;
                break;
            }
            (b"EHLO" | b"HELO" | b"RSET", _) => {
                addressing = Addressing::default();
                if verb == b"EHLO" { "250-localhost\r\n250-8BITMIME\r\n250 SMTPUTF8" } else { "250 OK" }
            }
            (b"NOOP", _) => "250 OK",
            (b"MAIL", Some(sender)) => {
                addressing = Addressing { sender: Some(sender), ..Addressing::default() };
                "250 OK"
            }
            (b"RCPT", Some(_)) if addressing.recipients.len() == MAX_RECIPIENTS => "452 Too many recipients",
            (b"RCPT", Some(recipient)) if addressing.sender.is_some() => {
                addressing.recipients.push(recipient);
                "250 OK"
            }
            (b"DATA", _) if !addressing.recipients.is_empty() => {
                output.write_all(b"354 End it with a dot on a line of its own\r\n").await?;
                let addressing = std::mem::take(&mut addressing);
                let delivered = match read_message(sendmail, input).await? {
                    Ok(draft) => sendmail.deliver(draft, addressing).await,
                    Err(error) => Err(error),
                };
                match delivered.inspect_err(|error| sendmail.log_failure(error)) {
                    Ok(()) => "250 The relay has taken it",
                    Err(_) => "554 It cannot be sent: the tenant's log says why",
                }
            }
            (verb, _) => {
                errors += 1;
                ensure!(errors <= MAX_ERRORS, "what `sendmail -bs` was given is not SMTP");
                match verb {
                    b"MAIL" | b"RCPT" | b"DATA" => "503 Send MAIL FROM, then RCPT TO, then DATA",
                    _ => "500 Unknown command",
                }
            }
        };
        output.write_all(format!("{reply}\r\n").as_bytes()).await?;
    }
    Ok(())
}

/// The address in `MAIL FROM:<address> PARAMETERS`, or in `RCPT TO:`.
fn path_in(line: &[u8]) -> Option<Vec<u8>> {
    let after_colon = line[line.iter().position(|byte| *byte == b':')? + 1..].trim_ascii();
    let path = match after_colon.strip_prefix(b"<") {
        Some(inside) => inside.split(|byte| *byte == b'>').next(),
        None => after_colon.split(|byte| *byte == b' ').next(),
    };
    path.map(<[u8]>::to_vec)
}

/// Returns `None` at the end of the input.
async fn read_line(input: &mut BufReader<impl AsyncRead + Unpin>) -> Result<Option<Vec<u8>>> {
    // A writer that keeps the pipe full must not keep this thread from other tenants.
    if (input.buffer().len() as u64) < MAX_LINE_BYTES {
        tokio::task::yield_now().await;
    }
    let mut line = Vec::new();
    let length = input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
    Ok((length > 0).then_some(line))
}

/// Reads the text that follows DATA. An outer error ends the session. An inner error refuses only this message, the
/// rest of which has been skipped.
async fn read_message(sendmail: &Sendmail, input: &mut BufReader<impl AsyncRead + Unpin>) -> Result<Result<Draft>> {
    let mut draft = Ok(sendmail.draft());
    let mut starts_line = true;
    while let Some(part) = read_line(input).await? {
        let text = match (starts_line, &part[..]) {
            (true, b".\r\n" | b".\n") => return Ok(draft),
            (true, [b'.', text @ ..]) | (_, text) => text,
        };
        draft = draft.and_then(|mut draft| draft.add(text).map(|()| draft));
        starts_line = part.ends_with(b"\n");
    }
    anyhow::bail!("the input of `sendmail -bs` ended within a message")
}
