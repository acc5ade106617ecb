//! What routing has found for a path.

use super::script_cache::SharedLookup;
use crate::http::request::url_path::UrlPath;
use crate::http::site::static_file::CachedFile;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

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
    pub _shared: Option<Arc<SharedLookup>>,
}

impl Script {
    /// `name` is relative to the document root.
    pub(super) fn new(file: PathBuf, name: &Path) -> Self {
        let name = [b"/", name.as_os_str().as_bytes()].concat();
        Self { file, name, path_info: Vec::new(), denied: None, _shared: None }
    }
}
