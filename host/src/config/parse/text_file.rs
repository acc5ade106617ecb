//! Reads a file that an operator has saved, and names the encoding if that is what is wrong with it.

use std::path::Path;
use std::{fs, io};

pub fn read(path: &Path) -> io::Result<String> {
    decode(fs::read(path)?).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause + ": save it as UTF-8"))
}

fn decode(bytes: Vec<u8>) -> Result<String, String> {
    // Without a byte order mark, the first character gives the encoding away, since it is ASCII.
    match bytes[..] {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return Err("it is saved as UTF-32".into()),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=0xff, 0, 1..=0xff, 0, ..] | [0, 1..=0xff, 0, 1..=0xff, ..] => {
            return Err("it is saved as UTF-16, which Windows calls Unicode".into());
        }
        _ => {}
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        format!("line {line} is in another encoding, such as Latin-1")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn utf_8_is_read_and_utf_16_is_named_in_both_byte_orders() {
        property::check("\u{feff}?[ -~\n]{2}\\PC{0,20}", |text| {
            prop_assert_eq!(decode(text.clone().into_bytes()), Ok(text.clone()));
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                let decoded = decode(text.encode_utf16().flat_map(order).collect());
                prop_assert!(decoded.is_err_and(|cause| cause.contains("UTF-16")));
            }
            Ok(())
        });
    }
}
