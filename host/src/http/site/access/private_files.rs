//! Recognizes the files that no site means to publish: logs, databases, dumps, and PHP source under another name.

use crate::config;
use crate::filesystem::Namespace;
use crate::http::site::static_file::version::is_asset_type;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The length of the longest private extension.
const MAX_EXTENSION_BYTES: usize = "sqlitedb".len();

/// The extensions that make a download of a name such as `Acme.Inc.zip`. Nobody gives them to a copy of a script.
const DOCUMENTS: [&str; 15] =
    ["json", "xml", "csv", "zip", "epub", "rtf", "doc", "docx", "xls", "xlsx", "ppt", "pptx", "odt", "ods", "odp"];

pub struct PrivateFiles {
    /// Where the tenant's `log_file` and PHP's `error_log` are, whatever their names.
    logs: Vec<PathBuf>,
}

impl PrivateFiles {
    pub fn new(tenant: &config::Tenant, files: &Namespace) -> Self {
        let error_log = tenant.ini.iter().filter(|(name, _)| name == "error_log").map(|(_, path)| Path::new(path));
        let logs = tenant.log_file.as_deref().into_iter().chain(error_log).filter(|path| path.is_absolute());
        Self { logs: logs.map(|path| files.resolve(path, true).unwrap_or_else(|_| path.to_owned())).collect() }
    }

    /// Whether a file is private. `name` is what was requested, and `resolved` is the file that it leads to.
    pub fn contains(&self, name: &Path, resolved: &Path) -> bool {
        let [name, resolved] = [name, resolved].map(|path| path.as_os_str().as_bytes());
        is_private_name(resolved) || !resolved.ends_with(name) && is_private_name(name) || self.is_log(resolved)
    }

    /// Whether a file is private for another reason than that it is PHP source. Running it would print it.
    pub fn holds_data(&self, name: &Path, resolved: &Path) -> bool {
        let [name, resolved] = [name, resolved].map(|path| path.as_os_str().as_bytes());
        let is_data = |path: &[u8]| is_private_name(path) && contents_of(path).any(|kind| kind == Contents::Data);
        is_data(name) || is_data(resolved) || self.is_log(resolved)
    }

    /// Whether a file is one of the tenant's logs, or a copy of one.
    fn is_log(&self, resolved: &[u8]) -> bool {
        self.logs.iter().filter_map(|log| resolved.strip_prefix(log.as_os_str().as_bytes())).any(|rest| {
            matches!(rest, [] | [b'.' | b'-', b'0'..=b'9', ..]) || rest.starts_with(b".") && is_archive_suffix(rest)
        })
    }
}

fn is_archive_suffix(ending: &[u8]) -> bool {
    [".gz", ".bz2", ".xz", ".zst", ".zip", ".old", ".bak"].iter().any(|packed| ending.ends_with(packed.as_bytes()))
}

fn last_segment(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
}

/// An extension counts anywhere in the name, so that copies are covered: `dump.sql.gz`, `app.log.1`, `a.php.bak`.
fn contents_of(path: &[u8]) -> impl Iterator<Item = Contents> {
    let name = last_segment(path);
    let mut parts = name.split(|byte| *byte == b'.');
    let stem = parts.next().unwrap_or_default();
    let first = is_private_stem(stem, stem.len() == name.len()).then_some(Contents::Data);
    parts.filter_map(contents_by).chain(first)
}

fn is_private_name(path: &[u8]) -> bool {
    let Some(contents) = contents_of(path).max() else { return false };
    let name = String::from_utf8_lossy(last_segment(path)).to_ascii_lowercase();
    let kind = mime_guess::from_path(&name).first_raw().unwrap_or_default();
    // Assets are public despite such a part, as in `prism.php.min.js`, `jquery.theme.css` and `acme.inc.pdf`.
    let is_asset = is_asset_type(kind) || kind == "application/pdf" || name.ends_with(".map");
    let is_published = match contents {
        Contents::MaybeSource => {
            name.rsplit_once('.').is_some_and(|(_, last)| DOCUMENTS.contains(&last)) || kind == "text/html"
        }
        Contents::Data => kind == "text/html",
        Contents::Source => false,
    };
    !is_asset && !is_published
}

/// What an extension suggests that a file holds, from the least sensitive to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Contents {
    /// The extension is also an ordinary word, as in `dark.theme.json`.
    MaybeSource,
    /// A log, a database or a dump. An HTML page about one, such as `java.sql.html`, is still public.
    Data,
    Source,
}

/// Matches the logs that PHP and Apache name without an extension, and the journals of an SQLite database that has
/// none.
fn is_private_stem(stem: &[u8], is_whole_name: bool) -> bool {
    let starts = |log: &str| stem.get(..log.len()).is_some_and(|start| start.eq_ignore_ascii_case(log.as_bytes()));
    ["error_log", "access_log", "php_errorlog", "php_error_log"].into_iter().any(starts)
        || is_whole_name && ["-wal", "-shm", "-journal"].iter().any(|ending| stem.ends_with(ending.as_bytes()))
}

/// The extension may have a number, a date or a mark after it: `sqlite3`, `db-wal`, `log-20250101`, `php_old`, `sql~`.
fn contents_by(extension: &[u8]) -> Option<Contents> {
    let word = extension.split(|byte| !byte.is_ascii_alphanumeric()).next()?;
    let word = &word[..=word.iter().rposition(u8::is_ascii_alphabetic)?];
    let mut lower = [0; MAX_EXTENSION_BYTES];
    let lower = lower.get_mut(..word.len())?;
    lower.copy_from_slice(word);
    lower.make_ascii_lowercase();
    match &*lower {
        b"log" | b"sqlite" | b"sqlitedb" | b"db" | b"s3db" | b"sdb" | b"mdb" | b"rdb" => Some(Contents::Data),
        b"sql" | b"mysql" | b"pgsql" | b"psql" | b"dump" | b"pgdump" => Some(Contents::Data),
        b"php" | b"phps" | b"pht" | b"phtml" | b"phar" => Some(Contents::Source),
        b"inc" | b"install" | b"module" | b"theme" => Some(Contents::MaybeSource),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_copy_of_a_private_file_is_private_in_any_case() {
        let names = "[a-z]{1,4}(\\.(log|sqlite3?|db3?|sql|dump|php)|/error_log)";
        let copies = "(-wal|-shm|-journal|~|_old|-20250101)?(\\.(1|2025-01-01|gz|tar\\.xz|zip|bak|txt)){0,2}";
        property::check((names, copies), |(name, copy)| {
            let path = format!("{name}{copy}");
            prop_assert!(is_private_name(path.as_bytes()) && is_private_name(path.to_uppercase().as_bytes()));
            Ok(())
        });
    }

    #[test]
    fn names_that_only_look_alike_are_not() {
        for name in [
            "log",
            "db.json",
            "a.logo",
            "a.log4j.xml",
            "a.log/b.txt",
            "mode.sql.min.js",
            "a.db.png",
            "java.sql.html",
            "dark.theme.json",
            "Acme.Inc.zip",
            "Acme.Inc.XLSX",
        ] {
            assert!(!is_private_name(name.as_bytes()), "{name}");
        }
    }
}
