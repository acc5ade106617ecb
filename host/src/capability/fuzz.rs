//! Fuzz targets for values that come from the guest.

use super::mail;
use crate::config;
use crate::exchange::head;
use crate::shared_state::preview::Preview;
use std::sync::LazyLock;

static TENANT: LazyLock<config::Tenant> = LazyLock::new(|| config::Tenant::bare("tenant"));

/// Parses the data as a response's head, a mail message, an SQL statement and a shared value.
pub fn guest_text(data: &[u8]) {
    let lines = Vec::from_iter(data.split(|byte| *byte == b'\n').map(<[u8]>::to_vec));
    if let Ok(head) = head::parse(200, &lines) {
        assert!(!head.status().is_informational() && !head.headers().contains_key("transfer-encoding"));
    }
    let addressing = mail::message::Addressing { reads_recipients_from_headers: true, ..Default::default() };
    if let Ok(message) = mail::message::Message::parse(data, addressing, &mail::message::Origin::of(&TENANT)) {
        assert!(message.text.windows(2).all(|pair| (pair[0] == b'\r') == (pair[1] == b'\n')));
    }
    crate::telemetry::traces::statement::operation(&crate::telemetry::traces::statement::without_literals(
        &String::from_utf8_lossy(data),
    ));
    Preview::new(&TENANT.shared).add(data);
}
