//! The routing rules. They reach files only through `Lookup`, so they can be tested without a disk.

use super::route::{Route, Script};
use crate::config::is_php;
use crate::http::request::url_path::UrlPath;
use crate::http::site::disk::Stop;
use std::path::{Path, PathBuf};

pub const INDEX_FILES: &[&str] = &["index.php", "index.html", "index.htm"];

/// What answers for a path that names nothing, in the root.
const FALLBACKS: &[&str] = &["index.php", "index.html"];

/// How a site maps paths to files. It follows from the site's `entry`.
pub enum Strategy {
    /// With no entry, any script runs, and a path that names nothing goes to the root's index.
    Traditional,
    /// One script handles every path that is not a static file. Worker mode uses this too.
    FrontController(Entry),
    /// One page is served for every path that has no extension.
    SinglePage(Entry),
}

pub struct Entry {
    pub resolved: PathBuf,
    /// Relative to the document root. Outside the root, a script goes by its file name, and a page by its whole path,
    /// because the file cache is keyed by this name and a file in the root may have the same one.
    pub name: PathBuf,
}

/// Finds what a name below the document root is.
pub trait Lookup {
    fn look_up(&self, name: &Path) -> Result<Found, Stop>;
}

pub enum Found {
    Route(Route),
    /// The file exists but must not be served. No fallback is tried.
    Forbidden,
    Folder,
    Missing,
}

impl Found {
    fn or_try(self, fallback: impl FnOnce() -> Result<Self, Stop>) -> Result<Self, Stop> {
        if matches!(self, Self::Folder | Self::Missing) { fallback() } else { Ok(self) }
    }
}

/// What `path` leads to. `None` is a 404.
pub fn route(strategy: &Strategy, files: &impl Lookup, path: &UrlPath) -> Result<Option<Route>, Stop> {
    let may_be_a_file = || (path.has_extension() || path.is_well_known()) && !path.ends_in_slash;
    let file_if = |condition| if condition { files.look_up(&path.segments) } else { Ok(Found::Missing) };
    let found = match strategy {
        Strategy::FrontController(entry) if path.has_hidden_name() => Found::Route(entry.script_for(path)),
        _ if path.has_hidden_name() => script_with_path_info(files, path)?,
        Strategy::Traditional => {
            let index_files = if path.is_well_known() { &INDEX_FILES[1..] } else { INDEX_FILES };
            let own = match if path.ends_in_slash { Found::Folder } else { files.look_up(&path.segments)? } {
                Found::Folder => index_of(files, &path.segments, index_files)?,
                found => found,
            };
            own.or_try(|| script_with_path_info(files, path))?.or_try(|| index_of(files, Path::new(""), FALLBACKS))?
        }
        Strategy::FrontController(entry) => match file_if(may_be_a_file() && !is_php(&path.segments))? {
            Found::Folder | Found::Missing => Found::Route(entry.script_for(path)),
            found => found,
        },
        Strategy::SinglePage(entry) => match file_if(may_be_a_file())? {
            Found::Folder | Found::Missing if !path.has_extension() => {
                Found::Route(Route::File { name: entry.name.clone(), resolved: entry.resolved.clone() })
            }
            found => found,
        },
    };
    Ok(if let Found::Route(route) = found { Some(route) } else { None })
}

fn index_of(files: &impl Lookup, folder: &Path, index_files: &[&str]) -> Result<Found, Stop> {
    index_files.iter().try_fold(Found::Missing, |found, name| found.or_try(|| files.look_up(&folder.join(name))))
}

/// Routes `/a.php/b/c` to `a.php`, with `/b/c` as its `PATH_INFO`.
fn script_with_path_info(files: &impl Lookup, path: &UrlPath) -> Result<Found, Stop> {
    let Some(name) = path.first_script() else { return Ok(Found::Missing) };
    let mut found = files.look_up(name)?;
    if let Found::Route(Route::Script(script)) = &mut found {
        script.path_info = path.after(name);
    }
    Ok(found)
}

impl Entry {
    pub fn script_for(&self, path: &UrlPath) -> Route {
        let path_info = if path.segments.starts_with(&self.name) { path.after(&self.name) } else { Vec::new() };
        Route::Script(Script { path_info, ..Script::new(self.resolved.clone(), &self.name) })
    }
}
