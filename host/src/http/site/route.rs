//! Decides what a path means: a file, a script, or nothing.

use super::disk::{Kind, Stop, View};
use super::static_file::CachedFile;
use crate::config::{self, Mode, is_php};
use crate::filesystem::Namespace;
use crate::http::request::url_path::UrlPath;
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// Requests that overlap share one look-up of their script for this long. They could wait longer than that for an
/// instance, so the answer is no older than it might be anyway.
const SHARED_LOOKUP_AGE: Duration = Duration::from_millis(5);

pub enum Route {
    File {
        name: PathBuf,
        resolved: PathBuf,
    },
    /// A file that routing has found before, and that has not changed since.
    Cached(Arc<CachedFile>),
    Script(Script),
}

impl Route {
    /// Its name below the document root, and the file that this leads to.
    pub fn names(&self) -> (&Path, &Path) {
        match self {
            Self::File { name, resolved } => (name, resolved),
            Self::Cached(file) => (&file.name, &file.resolved),
            Self::Script(script) => (OsStr::from_bytes(&script.name[1..]).as_ref(), &script.file),
        }
    }

    /// Whether it is the index of the folder that `path` names with no slash at its end.
    pub fn is_index_of(&self, path: &UrlPath) -> bool {
        let rest = self.names().0.as_os_str().as_bytes().strip_prefix(path.segments.as_os_str().as_bytes());
        !path.ends_in_slash && matches!(rest, Some(b"/index.php" | b"/index.html"))
    }
}

#[derive(Clone)]
pub struct Script {
    pub file: PathBuf,
    /// Its URL.
    pub name: Vec<u8>,
    pub path_info: Vec<u8>,
    /// If it answers for a path that is denied: that path, and the pattern.
    pub denied: Option<(Vec<u8>, String)>,
    /// Keeps the look-up that found it available to other requests, until this one has its answer.
    pub _lookup: Option<Arc<Lookup>>,
}

/// A script that was found in the root.
pub struct Lookup {
    name: PathBuf,
    resolved: PathBuf,
    at: Instant,
    /// The count of the tenant's own changes, which must show at once.
    changes: u64,
}

impl Lookup {
    fn answers(&self, name: &Path, view: &View) -> bool {
        self.name.as_os_str() == name && self.changes == view.epoch.changes && self.at.elapsed() < SHARED_LOOKUP_AGE
    }

    fn into_found(self: Arc<Self>) -> Found {
        let script = Script::new(self.resolved.clone(), &self.name);
        Found::Route(Route::Script(Script { _lookup: Some(self), ..script }))
    }
}

impl Script {
    fn new(file: PathBuf, name: &Path) -> Self {
        Self {
            file,
            name: [b"/", name.as_os_str().as_bytes()].concat(),
            path_info: Vec::new(),
            denied: None,
            _lookup: None,
        }
    }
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
    /// Where else links may lead, with no link in their paths.
    link_targets: Vec<PathBuf>,
    php_in_writable: bool,
    latest_script: Mutex<Weak<Lookup>>,
}

impl Router {
    pub fn new(tenant: &config::Tenant, files: &Namespace) -> Result<Self> {
        let site = &tenant.site;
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
                if site.mode != Mode::Classic || site.has_entry_script() {
                    Style::Framework(entry)
                } else {
                    Style::SinglePage(entry)
                }
            }
        };
        // One that is not there yet can still come.
        let target = |path| files.resolve(&root.join(path), true).unwrap_or_else(|_| root.join(path));
        let link_targets = tenant.web.symlink_allow_paths.iter().map(target).collect();
        Ok(Self { root, style, link_targets, php_in_writable: site.php_in_writable, latest_script: Mutex::default() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_entry(&self, resolved: &Path) -> bool {
        matches!(&self.style, Style::Framework(entry) | Style::SinglePage(entry) if entry.resolved.as_os_str() == resolved)
    }

    pub fn script_named(&self, files: &Namespace, name: &Path) -> Option<Script> {
        let found = self.look_up(&View::waiting(files, &self.root), name);
        if let Found::Route(Route::Script(script)) = found { Some(script) } else { None }
    }

    pub fn to_entry(&self, path: &UrlPath) -> Option<Route> {
        if let Style::Framework(entry) = &self.style { Some(self.entry_script(entry, path)) } else { None }
    }

    /// May wait for the disk.
    pub fn route(&self, files: &Namespace, path: &UrlPath) -> Option<Route> {
        self.route_in(&View::waiting(files, &self.root), path).ok().flatten()
    }

    pub fn route_in(&self, view: &View, path: &UrlPath) -> Result<Option<Route>, Stop> {
        let may_be_a_file = (path.has_extension() || path.is_well_known()) && !path.ends_in_slash;
        let found = match &self.style {
            Style::Traditional => self.traditional(view, path),
            Style::Framework(entry) => match may_be_a_file && !is_php(&path.segments) {
                true => self.look_up(view, &path.segments).or_else(|| Found::Route(self.entry_script(entry, path))),
                false => Found::Route(self.entry_script(entry, path)),
            },
            Style::SinglePage(entry) => {
                // A page outside the root goes by its whole path, since its name may be another file's.
                let name = if entry.resolved.starts_with(&self.root) { &entry.name } else { &entry.resolved };
                let page = || Found::Route(Route::File { name: name.clone(), resolved: entry.resolved.clone() });
                let file = if may_be_a_file { self.look_up(view, &path.segments) } else { Found::Nothing };
                file.or_else(|| if path.has_extension() { Found::Nothing } else { page() })
            }
        };
        match found {
            Found::Route(route) => Ok(Some(route)),
            Found::Forbidden | Found::Nothing => Ok(None),
            Found::Unknown(stop) => Err(stop),
        }
    }

    fn traditional(&self, view: &View, path: &UrlPath) -> Found {
        let index_of = |folder: &Path, names: &[&str]| {
            names.iter().fold(Found::Nothing, |found, name| found.or_else(|| self.look_up(view, &folder.join(name))))
        };
        let indexes: &[&str] = if path.is_well_known() { &["index.html"] } else { &["index.php", "index.html"] };
        let itself = if path.ends_in_slash { Found::Nothing } else { self.look_up(view, &path.segments) };
        itself
            .or_else(|| index_of(&path.segments, indexes))
            .or_else(|| self.with_path_info(view, path))
            .or_else(|| index_of(Path::new(""), &["index.php", "index.html"]))
    }

    fn with_path_info(&self, view: &View, path: &UrlPath) -> Found {
        let Some(script) = path.first_script() else {
            return Found::Nothing;
        };
        match self.look_up(view, script) {
            Found::Route(Route::Script(found)) => {
                Found::Route(Route::Script(Script { path_info: path.after(script), ..found }))
            }
            other => other,
        }
    }

    fn entry_script(&self, entry: &Entry, path: &UrlPath) -> Route {
        let path_info = if path.segments.starts_with(&entry.name) { path.after(&entry.name) } else { Vec::new() };
        Route::Script(Script { path_info, ..Script::new(entry.resolved.clone(), &entry.name) })
    }

    /// What a name in the root is, if it is a file.
    fn look_up(&self, view: &View, name: &Path) -> Found {
        let latest = self.latest_script.lock().upgrade();
        if let Some(lookup) = latest.filter(|lookup| lookup.answers(name, view)) {
            return lookup.into_found();
        }
        let resolved = match view.find(name) {
            Ok(Ok(found)) if matches!(found.kind, Kind::File { .. }) => found.resolved,
            Ok(_) => return Found::Nothing,
            Err(stop) => return Found::Unknown(stop),
        };
        let is_uploaded = || !self.php_in_writable && view.files.is_in_writable_part_of(&self.root, &resolved);
        match (is_php(name), is_php(&resolved)) {
            _ if !self.link_targets.iter().chain([&self.root]).any(|allowed| resolved.starts_with(allowed)) => {
                Found::Forbidden
            }
            (false, false) => Found::Route(Route::File { name: name.to_owned(), resolved }),
            (true, true) if !is_uploaded() => {
                let lookup = Arc::new(Lookup {
                    name: name.to_owned(),
                    resolved,
                    at: Instant::now(),
                    changes: view.epoch.changes,
                });
                *self.latest_script.lock() = Arc::downgrade(&lookup);
                lookup.into_found()
            }
            // A link must neither show a script's source nor run what is not a script.
            _ => Found::Forbidden,
        }
    }
}

enum Found {
    Route(Route),
    /// It is there and may not be had, and no fallback is tried.
    Forbidden,
    Nothing,
    Unknown(Stop),
}

impl Found {
    fn or_else(self, next: impl FnOnce() -> Self) -> Self {
        if matches!(self, Self::Nothing) { next() } else { self }
    }
}
