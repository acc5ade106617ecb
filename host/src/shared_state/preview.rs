//! Shows the start of a value to the operator. `guest-shims/extension/marshalling/values.c` defines the encoding.

use super::object::Kind;
use crate::config::SharedState;
use crate::telemetry::shortened;
use bytes::Buf;

const MAX_DEPTH: u32 = 8;

/// No further item is begun once the text has this length.
const MAX_BYTES: usize = 16 << 10;

pub struct Preview<'a> {
    pub text: String,
    settings: &'a SharedState,
}

impl<'a> Preview<'a> {
    pub fn new(settings: &'a SharedState) -> Self {
        Self { text: String::new(), settings }
    }

    /// Appends a value. The text ends in `…` if the value is cut short or is malformed.
    pub fn add(&mut self, mut data: &[u8]) {
        if self.add_value(&mut data, 0).is_none() {
            self.text.push('…');
        }
    }

    pub fn add_string(&mut self, bytes: &[u8]) {
        let max = (self.settings.shared_preview_string_limit as usize).min(MAX_BYTES);
        let text = String::from_utf8_lossy(&bytes[..bytes.len().min(max + 1)]);
        self.text += &format!("{:?}", shortened(&text, max));
    }

    /// Whether there is room for the item with this index.
    pub fn takes_item(&self, index: usize) -> bool {
        index < self.settings.shared_preview_array_limit as usize && self.text.len() < MAX_BYTES
    }

    fn add_value(&mut self, rest: &mut &[u8], depth: u32) -> Option<()> {
        let text = match rest.try_get_u8().ok()? {
            0 => "null".to_owned(),
            tag @ (1 | 2) => (tag == 2).to_string(),
            3 => rest.try_get_i64_le().ok()?.to_string(),
            4 => format!("{:?}", rest.try_get_f64_le().ok()?),
            5 => {
                let length = rest.try_get_u32_le().ok()? as usize;
                return rest.split_off(..length).map(|bytes| self.add_string(bytes));
            }
            tag @ (6 | 7) => return self.add_array(rest, tag == 7, depth + 1),
            tag => format!("{}#{}", Kind::ALL.get(usize::from(tag) - 8)?.name(), rest.try_get_u64_le().ok()?),
        };
        self.text += &text;
        Some(())
    }

    fn add_array(&mut self, rest: &mut &[u8], has_keys: bool, depth: u32) -> Option<()> {
        self.text.push('[');
        for index in 0..rest.try_get_u32_le().ok()? as usize {
            self.text += if index > 0 { ", " } else { "" };
            (depth <= MAX_DEPTH && self.takes_item(index)).then_some(())?;
            if has_keys {
                self.add_value(rest, depth)?;
                self.text += " => ";
            }
            self.add_value(rest, depth)?;
        }
        self.text.push(']');
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn any_bytes_give_a_short_text() {
        let settings = crate::config::Tenant::bare("").shared;
        crate::property::check(prop::collection::vec(prop_oneof![0..17u8, Just(0), any::<u8>()], 0..300), |data| {
            let mut preview = Preview::new(&settings);
            preview.add(&data);
            prop_assert!((1..2 * MAX_BYTES).contains(&preview.text.len()));
            Ok(())
        });
    }
}
