//! Makes a tenant's text safe to log: bounded in length, and free of control characters.

/// How much of a tenant's text one line carries.
const MAX_TEXT_BYTES: usize = 16 << 10;

const CUT_MARK: &str = "…(truncated)";

/// Escapes control characters, so that a tenant's text can neither steer a terminal nor pose as another line.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// A tenant's bytes as text of a bounded length.
pub fn text(bytes: &[u8]) -> String {
    match bytes.split_at_checked(MAX_TEXT_BYTES) {
        Some((kept, [_, ..])) => format!("{}{CUT_MARK}", String::from_utf8_lossy(kept)),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}

/// Truncates `text` to `most` bytes, including the mark that says so.
pub fn shortened(text: &str, most: usize) -> String {
    if text.len() <= most {
        text.to_owned()
    } else {
        [&text[..text.floor_char_boundary(most.saturating_sub(CUT_MARK.len()))], CUT_MARK].concat()
    }
}
