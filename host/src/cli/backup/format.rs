//! The layout of an archive, and the limits on its size. `docs/guides/backup.md` describes both for users.

use super::printable;
use crate::config::Limits;
use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Raise it for any change that an earlier release would misread.
pub const VERSION: u32 = 1;

/// The first member, a `Description`.
pub const DESCRIPTION: &str = "backup.json";
pub const FILES: &str = "files";
pub const TMP: &str = "tmp";
pub const CERTIFICATE: &str = "certificate.pem";
pub const MYSQL_DUMP: &str = "mysql.sql";
pub const CUSTOM_DUMP: &str = "database.dump";
/// The last member, a `Report`. An archive without it has been cut short.
pub const REPORT: &str = "report.json";

/// The member that holds the mount of this index in `Description::mounts`.
pub fn mount(index: usize) -> PathBuf {
    format!("mount-{index}").into()
}

/// The limit on a member that is read into memory.
pub const MAX_DOCUMENT_BYTES: u64 = 16 << 20;

/// Linux's own limit on a path, and on the target of a link.
pub const MAX_NAME_BYTES: usize = 4096;

/// Each level of a walk holds a descriptor. The scan of a tenant's disk usage stops at the same depth.
pub const MAX_DEPTH: usize = 257;

const MAX_NOTES: usize = 100;
const MAX_NOTE_CHARS: usize = 1000;

/// The room for what a tenant's limits do not count: its code, and its database's dump.
const UNCOUNTED_BYTES: u64 = 64 << 30;
const UNCOUNTED_FILES: u64 = 1_000_000;

pub type Declaration = Map<String, Value>;

/// The limit on the bytes of an archive that take no room on the disk. It holds the holes that PHP can make, a second
/// copy of every writable file, and a third if a mount lies inside `dir`.
pub fn max_padding(limits: &Limits) -> u64 {
    limits.disk.unwrap_or(0).saturating_mul(3).saturating_add(1 << 30)
}

pub fn is_within_name_limits(name: &Path) -> bool {
    name.as_os_str().len() <= MAX_NAME_BYTES && name.iter().count() <= MAX_DEPTH
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub format: u32,
    pub tenant: String,
    #[serde(default)]
    pub created: String,
    /// The tenant's keys, other than `dir` and `mounts`.
    pub declaration: Declaration,
    #[serde(default)]
    pub mounts: Vec<Mount>,
    /// The authority that has issued the certificate.
    #[serde(default)]
    pub acme_directory: String,
}

#[derive(Serialize, Deserialize)]
pub struct Mount {
    pub host: String,
    pub guest: String,
    pub writable: bool,
}

/// What a backup or a restore has left out.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// Whether some of the site's data is missing, or may be inconsistent.
    pub incomplete: bool,
    pub notes: Vec<String>,
}

impl Report {
    pub fn note(&mut self, text: impl Display) {
        let text = printable(&text.to_string()).chars().take(MAX_NOTE_CHARS).collect();
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&text) {
            self.notes.push(text);
            self.notes.extend((self.notes.len() == MAX_NOTES).then(|| "Further notes are not listed.".into()));
        }
    }

    pub fn note_loss(&mut self, text: impl Display) {
        self.incomplete = true;
        self.note(text);
    }

    pub fn append(&mut self, other: Self) {
        self.incomplete |= other.incomplete;
        other.notes.into_iter().for_each(|note| self.note(note));
    }

    pub fn print(&self) {
        for note in &self.notes {
            eprintln!("- {note}");
        }
    }
}

#[derive(clap::Args)]
pub struct SizeOptions {
    /// The most that the archive may hold [default: twice `limits.disk`, and 64GiB]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// The most files, folders and links in it [default: twice `limits.files`, and 1000000]
    #[arg(long, value_name = "COUNT")]
    max_files: Option<u64>,
}

impl SizeOptions {
    /// The limits count twice, because a file that changes during a backup is stored again.
    pub fn budget(&self, limits: &Limits) -> Budget {
        let default = |limit: Option<u64>, rest| limit.unwrap_or(0).saturating_mul(2).saturating_add(rest);
        Budget {
            bytes: self.max_size.map_or(default(limits.disk, UNCOUNTED_BYTES), |size| size.0),
            members: self.max_files.unwrap_or(default(limits.files.map(u64::from), UNCOUNTED_FILES)),
        }
    }
}

/// What an archive may still take.
pub struct Budget {
    pub bytes: u64,
    pub members: u64,
}

impl Budget {
    pub fn take_member(&mut self, bytes: u64) -> Result<()> {
        self.members = self.members.checked_sub(1).context("there are more files than --max-files allows")?;
        self.bytes = self.bytes.checked_sub(bytes).context("the files are larger than --max-size allows")?;
        Ok(())
    }
}
