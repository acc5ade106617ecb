//! The table of applications, and which of them a folder holds.

use crate::config::is_php;
use anyhow::{Context, Result};
use serde::Deserialize;
use std::path::Path;
use toml::{Table, Value};
use walkdir::{DirEntry, WalkDir};

/// How far below the document root folders of data are looked for.
const MAX_DATA_DEPTH: usize = 4;

/// A row of the table. Paths are relative to the site's folder, unless a key says otherwise.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Application {
    pub name: String,
    /// Paths that must all exist.
    markers: Vec<String>,
    /// Paths that must not exist.
    without: Vec<String>,
    /// Candidates for the document root, the likeliest first. Failing those, it is the site's folder.
    document_roots: Vec<String>,
    pub entry: Option<String>,
    /// The folders that it keeps its data in. No script in them can be requested.
    writable: Vec<String>,
    /// Where those are not known: the names that they usually have.
    data_folder_names: Vec<String>,
    /// Whether its installer or its updater writes outside those folders.
    pub changes_itself: bool,
    /// Rules for `deny`.
    pub private: Vec<String>,
    /// Paths for `symlink_allow_paths`.
    pub links: Vec<String>,
    pub database: Option<Database>,
    /// Whether it uses `mail()`.
    pub sends_mail: bool,
    /// Whether it requests its own pages.
    pub calls_itself: bool,
    /// The rules for `allow_outbound` that every installation needs.
    pub outbound: Vec<String>,
    /// What else it connects to, whose address only the operator knows.
    pub connects_to: Option<String>,
    pub page_cache: Option<String>,
    pub env: Table,
    pub ini: Table,
    pub limits: Table,
    pub cron: Vec<Job>,
    /// Lines that are written as comments, for the operator to enable.
    pub hints: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Database {
    Mysql,
    Postgresql,
    /// It may use SQLite or none, so no server is assumed.
    Optional,
}

impl Database {
    /// Where Debian's package of the server listens.
    pub fn usual_addresses(self) -> &'static [&'static str] {
        match self {
            Self::Mysql => &["127.0.0.1:3306", "unix:/run/mysqld/mysqld.sock"],
            Self::Postgresql => &["127.0.0.1:5432"],
            Self::Optional => &[],
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub schedule: Value,
    pub run: Value,
}

fn table() -> Result<Vec<Application>> {
    #[derive(Deserialize)]
    struct File {
        application: Vec<Application>,
    }
    Ok(toml::from_str::<File>(include_str!("applications.toml"))?.application)
}

impl Application {
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let exists = |path: &String| folder.join(path).exists();
        let is_match = |row: &Self| row.markers.iter().all(exists) && !row.without.iter().any(exists);
        table()?.into_iter().find(is_match).context("no application matches")
    }

    /// A candidate without an index loses to the site's own folder if that has one: it then holds only assets.
    pub fn document_root(&self, folder: &Path) -> Option<&str> {
        let has_index = |path: &Path| ["index.php", "index.html"].iter().any(|name| path.join(name).is_file());
        let mut candidates = self.document_roots.iter().map(String::as_str).filter(|root| folder.join(root).is_dir());
        let with_index = candidates.clone().find(|root| has_index(&folder.join(root)));
        with_index.or(candidates.next().filter(|_| !has_index(folder)))
    }

    /// With `is_all_writable`, the folders include links, and those that an unknown installer may yet create.
    pub fn data(&self, folder: &Path, is_all_writable: bool) -> Data {
        if self.data_folder_names.is_empty() {
            return Data { folders: self.writable.clone(), deny: Vec::new() };
        }
        let root = folder.join(self.document_root(folder).unwrap_or_default());
        let missing = self.data_folder_names.iter().map(|name| root.join(name)).filter(|path| !path.exists());
        let mut found = Vec::from_iter(missing.filter(|_| is_all_writable));
        let mut deny = Vec::new();
        let mut entries = WalkDir::new(folder).min_depth(1).max_depth(MAX_DATA_DEPTH).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let Ok(entry) = entry else { continue };
            let is_folder = entry.file_type().is_dir();
            if !(is_folder || is_all_writable && entry.path().is_dir()) {
                continue;
            }
            let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
            if self.data_folder_names.contains(&name) {
                if !has_code(entry.path()) {
                    found.push(entry.into_path());
                } else if let Some(rules) = deny_new_scripts(&root, entry.path()).filter(|_| is_all_writable) {
                    deny.extend(rules);
                } else {
                    continue;
                }
            } else if !name.starts_with('.') && name != "vendor" && name != "node_modules" {
                continue;
            }
            if is_folder {
                entries.skip_current_dir();
            }
        }
        let folders = found.iter().filter_map(|path| Some(path.strip_prefix(folder).ok()?.to_str()?.to_owned()));
        Data { folders: folders.collect(), deny }
    }
}

/// Where an application keeps its data.
pub struct Data {
    /// The folders that have no scripts.
    pub folders: Vec<String>,
    /// Rules for `deny`, for the folders that also have a few scripts.
    pub deny: Vec<String>,
}

fn scripts_in(folder: &Path) -> impl Iterator<Item = DirEntry> {
    WalkDir::new(folder).sort_by_file_name().into_iter().flatten().filter(|entry| is_php(entry.path()))
}

/// Whether a folder has a script, apart from the short `index.php` that applications put there to prevent a listing.
fn has_code(folder: &Path) -> bool {
    const MAX_GUARD_BYTES: u64 = 2048;
    scripts_in(folder).any(|script| {
        script.file_name() != "index.php" || script.metadata().is_ok_and(|file| file.len() > MAX_GUARD_BYTES)
    })
}

/// Rules that let only a folder's present scripts be requested. `None` if it has so many that it must be for code, or if
/// a rule cannot name one.
fn deny_new_scripts(root: &Path, folder: &Path) -> Option<Vec<String>> {
    const MAX_SCRIPTS: usize = 16;
    const MAX_NAME_BYTES: usize = 100;
    let name_of = |path: &Path| {
        let name = path.strip_prefix(root).ok()?.to_str()?;
        let is_literal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte));
        (is_literal && name.len() <= MAX_NAME_BYTES).then(|| name.to_owned())
    };
    let mut rules = vec![format!("/{}/**/*.php", name_of(folder)?)];
    for script in scripts_in(folder) {
        if rules.len() > MAX_SCRIPTS {
            return None;
        }
        rules.push(format!("!/{}", name_of(script.path())?));
    }
    Some(rules)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_row_hides_a_later_one_and_the_last_matches_anything() {
        let rows = table().unwrap();
        for (index, row) in rows.iter().enumerate() {
            let hides = |earlier: &&Application| earlier.markers.iter().all(|marker| row.markers.contains(marker));
            assert_eq!(rows[..index].iter().find(hides).map(|earlier| &earlier.name), None, "{}", row.name);
        }
        assert!(rows.last().is_some_and(|last| last.markers.is_empty() && last.without.is_empty()));
    }
}
