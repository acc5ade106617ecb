//! Decides what a path means: a file, a script, or nothing.

use super::url_path::UrlPath;
use crate::capability::files::Namespace;
use crate::config::{self, Mode, is_php};
use anyhow::{Context, Result, ensure};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub enum Route {
    File { name: PathBuf, resolved: PathBuf },
    Script(Script),
}

pub struct Script {
    pub file: PathBuf,
    /// Its URL.
    pub name: Vec<u8>,
    pub path_info: Vec<u8>,
}

enum Style {
    /// Any script runs. What is not found goes to the root's index.
    Traditional,
    /// One script takes all that is not a file. This is worker mode's too.
    Framework(Entry),
    /// One page takes all that has no extension.
    SinglePage(Entry),
}

struct Entry {
    resolved: PathBuf,
    /// Relative to the root; for one outside it, its file name.
    name: PathBuf,
}

pub struct Router {
    /// With no link in its path.
    root: PathBuf,
    style: Style,
    php_in_writable: bool,
}

impl Router {
    pub fn new(site: &config::Site, files: &Namespace) -> Result<Self> {
        let find = |path: &Path, key: &str| {
            files.find("/".as_ref(), path).with_context(|| format!("cannot find its {key}, {}", path.display()))
        };
        let (root, node) = find(&site.document_root, "document root")?;
        ensure!(node.is_dir(), "its document root, {}, is not a folder", root.display());
        let style = match &site.entry {
            None => Style::Traditional,
            Some(path) => {
                let (resolved, node) = find(path, "entry, which is relative to the document root")?;
                ensure!(node.is_file(), "its entry, {}, is not a file", resolved.display());
                let outside = || resolved.file_name().unwrap_or_default().as_ref();
                let entry =
                    Entry { name: resolved.strip_prefix(&root).unwrap_or_else(|_| outside()).to_owned(), resolved };
                if site.mode == Mode::Worker || site.has_entry_script() {
                    Style::Framework(entry)
                } else {
                    Style::SinglePage(entry)
                }
            }
        };
        Ok(Self { root, style, php_in_writable: site.php_in_writable })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn route(&self, files: &Namespace, path: &UrlPath) -> Option<Route> {
        let may_be_a_file = (path.has_extension() || path.is_well_known()) && !path.ends_in_slash;
        match &self.style {
            Style::Traditional => self.traditional(files, path),
            Style::Framework(entry) => match may_be_a_file && !is_php(&path.segments) {
                true => self.look_up(files, &path.segments).or_else(|| self.entry_script(entry, path)),
                false => self.entry_script(entry, path),
            },
            Style::SinglePage(entry) => {
                let page = || Found::Route(Route::File { name: entry.name.clone(), resolved: entry.resolved.clone() });
                let file = if may_be_a_file { self.look_up(files, &path.segments) } else { Found::Nothing };
                file.or_else(|| if path.has_extension() { Found::Nothing } else { page() })
            }
        }
        .into()
    }

    fn traditional(&self, files: &Namespace, path: &UrlPath) -> Found {
        let index_of = |folder: &Path, names: &[&str]| {
            names.iter().fold(Found::Nothing, |found, name| found.or_else(|| self.look_up(files, &folder.join(name))))
        };
        let indexes: &[&str] = if path.is_well_known() { &["index.html"] } else { &["index.php", "index.html"] };
        let itself = if path.ends_in_slash { Found::Nothing } else { self.look_up(files, &path.segments) };
        itself
            .or_else(|| index_of(&path.segments, indexes))
            .or_else(|| self.with_path_info(files, path))
            .or_else(|| index_of(Path::new(""), &["index.php", "index.html"]))
    }

    /// Only the first name that ends in `.php` is tried, so that a long path costs no more than a short one.
    fn with_path_info(&self, files: &Namespace, path: &UrlPath) -> Found {
        let Some(script) = path.segments.ancestors().filter(|start| is_php(start)).last() else {
            return Found::Nothing;
        };
        match self.look_up(files, script) {
            Found::Route(Route::Script(found)) => {
                Found::Route(Route::Script(Script { path_info: path.after(script), ..found }))
            }
            other => other,
        }
    }

    fn entry_script(&self, entry: &Entry, path: &UrlPath) -> Found {
        let path_info = if path.segments.starts_with(&entry.name) { path.after(&entry.name) } else { Vec::new() };
        Found::Route(Route::Script(Script { file: entry.resolved.clone(), name: url_of(&entry.name), path_info }))
    }

    /// What a name in the root is, if it is a file.
    fn look_up(&self, files: &Namespace, name: &Path) -> Found {
        let resolved = match files.find(&self.root, name) {
            Ok((resolved, node)) if node.is_file() => resolved,
            _ => return Found::Nothing,
        };
        let is_uploaded = || !self.php_in_writable && files.is_in_writable_part_of(&self.root, &resolved);
        match (is_php(name), is_php(&resolved)) {
            _ if !resolved.starts_with(&self.root) => Found::Forbidden,
            (false, false) => Found::Route(Route::File { name: name.to_owned(), resolved }),
            (true, true) if !is_uploaded() => {
                Found::Route(Route::Script(Script { file: resolved, name: url_of(name), path_info: Vec::new() }))
            }
            // A link must neither show a script's source nor run what is not a script.
            _ => Found::Forbidden,
        }
    }
}

fn url_of(name: &Path) -> Vec<u8> {
    [b"/", name.as_os_str().as_bytes()].concat()
}

enum Found {
    Route(Route),
    /// It is there and may not be had, and no fallback is tried.
    Forbidden,
    Nothing,
}

impl Found {
    fn or_else(self, next: impl FnOnce() -> Self) -> Self {
        if matches!(self, Self::Nothing) { next() } else { self }
    }
}

impl From<Found> for Option<Route> {
    fn from(found: Found) -> Self {
        if let Found::Route(route) = found { Some(route) } else { None }
    }
}
