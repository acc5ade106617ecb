//! The messages of a hand-over, each a line of JSON.
//!
//! The two processes may be of different releases, in either order. Unknown fields are ignored, so a field may be added
//! if it has a default, and none may be renamed.

use crate::config;
use crate::http::transport::listener::Origin;
use crate::tenant::Schedules;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// More than the sockets that any server has.
pub const MAX_SOCKETS: usize = 32;

#[derive(Deserialize, Serialize)]
pub enum FromPredecessor {
    Offer(Offer),
    Paused {
        changes: Changes,
        /// The names of the tenants that it serves, each with its [`layout_checksum`].
        served: BTreeMap<String, u32>,
    },
    Go {},
    Released {
        schedules: Schedules,
    },
    Refused {
        reason: String,
    },
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub enum FromSuccessor {
    Ready {},
    CaughtUp {},
}

#[derive(Deserialize, Serialize)]
pub struct Offer {
    pub pid: u32,
    /// Whether systemd takes this process for the service.
    pub is_supervised: bool,
    /// The setting and the origin of each descriptor after the first, which is the control socket.
    pub listeners: Vec<(String, Origin)>,
}

/// What has been done to the tenants since the latest offer, and so may be missing from the successor.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Changes {
    pub has_any: bool,
    pub restarted: BTreeSet<String>,
}

/// A checksum of the settings that say where a tenant's site is.
pub fn layout_checksum(tenant: &config::Tenant) -> u32 {
    let mounts = tenant.files.mounts.iter().flat_map(|mount| [&mount.host, &mount.guest]);
    let mut checksum = crc32fast::Hasher::new();
    for path in mounts.chain([&tenant.site.document_root]).chain(&tenant.site.entry) {
        checksum.update(path.as_os_str().as_encoded_bytes());
        checksum.update(&[0]);
    }
    checksum.finalize()
}

pub fn line(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_messages_of_the_first_release_that_had_them_are_read_also_with_further_fields() {
        let from_predecessor = [
            r#"{"Offer":{"pid":1,"is_supervised":false,"listeners":[["a","Bound"],["b","Activated"],["c","Named"]],"x":1}}"#,
            r#"{"Paused":{"changes":{"has_any":true,"restarted":["shop"],"x":1},"served":{"shop":1},"x":1}}"#,
            r#"{"Go":{"x":1}}"#,
            r#"{"Released":{"schedules":{"7":{"schedule":1,"followed_until":1800000000,"x":1}},"x":1}}"#,
            r#"{"Refused":{"reason":"no","x":1}}"#,
        ];
        for text in from_predecessor {
            assert!(serde_json::from_str::<FromPredecessor>(text).is_ok(), "{text}");
        }
        for text in [r#"{"Ready":{"x":1}}"#, r#"{"CaughtUp":{"x":1}}"#] {
            assert!(serde_json::from_str::<FromSuccessor>(text).is_ok(), "{text}");
        }
    }
}
