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

impl Route {
    /// Whether it is the index of the folder that `path` names with no slash at its end.
    pub fn is_index_of(&self, path: &UrlPath) -> bool {
        let name = match self {
            Self::File { name, .. } => name.as_os_str().as_bytes(),
            Self::Script(script) => &script.name[1..],
        };
        let rest = name.strip_prefix(path.segments.as_os_str().as_bytes());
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
}

impl Script {
    fn new(file: PathBuf, name: &Path) -> Self {
        Self { file, name: [b"/", name.as_os_str().as_bytes()].concat(), path_info: Vec::new(), denied: None }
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
    hides_sources: bool,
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
        Ok(Self { root, style, link_targets, php_in_writable: site.php_in_writable, hides_sources: site.hides_sources })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn script_named(&self, files: &Namespace, name: &Path) -> Option<Script> {
        if let Found::Route(Route::Script(script)) = self.look_up(files, name) { Some(script) } else { None }
    }

    pub fn to_entry(&self, path: &UrlPath) -> Option<Route> {
        if let Style::Framework(entry) = &self.style { self.entry_script(entry, path).into() } else { None }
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
                let page =
                    || Found::Route(Route::File { name: entry.resolved.clone(), resolved: entry.resolved.clone() });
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

    fn with_path_info(&self, files: &Namespace, path: &UrlPath) -> Found {
        let Some(script) = path.first_script() else {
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
        Found::Route(Route::Script(Script { path_info, ..Script::new(entry.resolved.clone(), &entry.name) }))
    }

    /// What a name in the root is, if it is a file.
    fn look_up(&self, files: &Namespace, name: &Path) -> Found {
        let resolved = match files.find(&self.root, name) {
            Ok((resolved, node)) if node.is_file() => resolved,
            _ => return Found::Nothing,
        };
        let is_uploaded = || !self.php_in_writable && files.is_in_writable_part_of(&self.root, &resolved);
        match (is_php(name), is_php(&resolved)) {
            _ if !self.link_targets.iter().chain([&self.root]).any(|allowed| resolved.starts_with(allowed)) => {
                Found::Forbidden
            }
            (false, false) if self.hides_sources && holds_source(&resolved) => Found::Forbidden,
            (false, false) => Found::Route(Route::File { name: name.to_owned(), resolved }),
            (true, true) if !is_uploaded() => Found::Route(Route::Script(Script::new(resolved, name))),
            // A link must neither show a script's source nor run what is not a script.
            _ => Found::Forbidden,
        }
    }
}

/// PHP that is kept under another extension, or a copy of such a file: `a.inc`, `a.php.bak1`, `a.php_old`.
fn holds_source(file: &Path) -> bool {
    const SOURCES: [&str; 9] = ["php", "phps", "pht", "phtml", "phar", "inc", "install", "module", "theme"];
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_source = |extension: &str| {
        extension.split(|letter: char| !letter.is_ascii_alphabetic()).next().is_some_and(|word| SOURCES.contains(&word))
    };
    // Such as `prism.php.min.js`, `jquery.theme.css` and `acme.inc.pdf`.
    let is_asset = mime_guess::from_path(file).first_raw().is_some_and(|kind| {
        ["image/", "font/", "audio/", "video/", "text/css", "text/javascript", "application/pdf"]
            .iter()
            .any(|start| kind.starts_with(start))
    });
    name.split('.').skip(1).any(is_source) && !is_asset && !name.ends_with(".map")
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
