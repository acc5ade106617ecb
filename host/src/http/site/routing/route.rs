//! What routing has found for a path.

use super::script_cache::SharedLookup;
use super::strategy::INDEX_FILES;
use crate::http::request::url_path::UrlPath;
use crate::http::site::static_file::CachedFile;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub enum Route {
    File {
        name: PathBuf,
        resolved: PathBuf,
    },
    /// A file in the static file cache that is known to be unchanged.
    Cached(Arc<CachedFile>),
    Script(Script),
}

impl Route {
    /// The route's name relative to the document root, and the canonical path of its file.
    pub fn names(&self) -> (&Path, &Path) {
        match self {
            Self::File { name, resolved } => (name, resolved),
            Self::Cached(file) => (&file.name, &file.resolved),
            Self::Script(script) => (OsStr::from_bytes(&script.name[1..]).as_ref(), &script.file),
        }
    }

    /// Whether this is the index of a folder that `path` names without a trailing slash.
    pub fn is_index_of(&self, path: &UrlPath) -> bool {
        !path.ends_in_slash && self.is_index_in(path)
    }

    /// Whether this is the index of the folder that `path` names.
    pub fn is_index_in(&self, path: &UrlPath) -> bool {
        let folder = path.segments.as_os_str().as_bytes();
        let rest = self.names().0.as_os_str().as_bytes().strip_prefix(folder);
        let name = if folder.is_empty() { rest } else { rest.and_then(|rest| rest.strip_prefix(b"/")) };
        name.is_some_and(|name| INDEX_FILES.iter().any(|index| index.as_bytes() == name))
    }
}

#[derive(Clone)]
pub struct Script {
    pub file: PathBuf,
    /// The script's URL path, which becomes `SCRIPT_NAME`.
    pub name: Vec<u8>,
    pub path_info: Vec<u8>,
    /// If the script is the fallback for a denied request: the denied path, and the pattern that denied it.
    pub denied: Option<(Vec<u8>, String)>,
    /// Keeps the look-up in the script cache until this request is answered.
    pub _shared: Option<Arc<SharedLookup>>,
}

impl Script {
    /// `name` is relative to the document root.
    pub(super) fn new(file: PathBuf, name: &Path) -> Self {
        let name = [b"/", name.as_os_str().as_bytes()].concat();
        Self { file, name, path_info: Vec::new(), denied: None, _shared: None }
    }
}
