//! What directives can find out about files. They see only the tenant's own, as its PHP does.

use super::budget::Budget;
use super::cache::{Cache, Contents};
use super::request::Request;
use crate::filesystem::Node;
use crate::http::site::access::passwords::{Attempt, Passwords};
use crate::http::site::disk::{Kind, Stop, View};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// The budget that a file test costs, for each segment of its path.
const FILE_TEST_COST: usize = 500;

/// Paths are absolute.
pub trait Files {
    fn kind_of(&self, path: &Path) -> Result<Option<Kind>, Stop>;

    fn is_link(&self, path: &Path) -> Result<bool, Stop>;

    /// A file of passwords or of groups.
    fn read(&self, path: &Path, budget: &Budget) -> Result<Arc<Contents>, Stop>;

    /// Whether this password has been found to match its hash before.
    fn is_verified(&self, attempt: &Attempt) -> bool;
}

pub struct TenantFiles<'a> {
    pub view: &'a View<'a>,
    pub cache: &'a Arc<Cache>,
    pub passwords: &'a Passwords,
}

impl Files for TenantFiles<'_> {
    fn kind_of(&self, path: &Path) -> Result<Option<Kind>, Stop> {
        Ok(self.view.find(path)?.ok().map(|found| found.kind))
    }

    fn is_link(&self, path: &Path) -> Result<bool, Stop> {
        if !self.view.may_block {
            // The kernel's caches answer only for a path without links, so any answer means that it is not one.
            return self.kind_of(path).map(|_| false);
        }
        Ok(matches!(self.view.files.metadata(path, false), Ok(Node::Real(metadata)) if metadata.is_symlink()))
    }

    fn read(&self, path: &Path, budget: &Budget) -> Result<Arc<Contents>, Stop> {
        self.cache.contents(self.view, path, budget)
    }

    fn is_verified(&self, attempt: &Attempt) -> bool {
        self.passwords.is_verified(attempt)
    }
}

/// Stands in once the response is there. The directives that run then cannot ask about files.
pub struct NoFiles;

impl Files for NoFiles {
    fn kind_of(&self, _: &Path) -> Result<Option<Kind>, Stop> {
        Err(Stop::WouldBlock)
    }

    fn is_link(&self, _: &Path) -> Result<bool, Stop> {
        Err(Stop::WouldBlock)
    }

    fn read(&self, _: &Path, _: &Budget) -> Result<Arc<Contents>, Stop> {
        Err(Stop::WouldBlock)
    }

    fn is_verified(&self, _: &Attempt) -> bool {
        false
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum FileTest {
    Exists,
    IsFile,
    IsFolder,
    HasContents,
    IsLink,
}

impl FileTest {
    /// The test that is written as `-` and this letter.
    pub fn named(letter: u8) -> Option<Self> {
        Some(match letter {
            b'e' => Self::Exists,
            b'f' | b'F' => Self::IsFile,
            b'd' => Self::IsFolder,
            b's' => Self::HasContents,
            b'l' | b'L' | b'h' => Self::IsLink,
            _ => return None,
        })
    }

    pub fn passes(self, name: &[u8], request: &Request) -> Result<bool, Stop> {
        // Nearly every site asks this about the request's own file, and routing has answered it already.
        if name.strip_prefix(request.root()) == Some(request.file_path()) {
            match self {
                Self::IsFile if request.names_a_file => return Ok(true),
                Self::IsFolder => return Ok(request.names_a_folder()),
                _ => {}
            }
        }
        request.budget.spend(FILE_TEST_COST * (1 + name.iter().filter(|byte| **byte == b'/').count()))?;
        let path = Path::new(OsStr::from_bytes(name));
        let kind = || request.files.kind_of(path);
        Ok(path.is_absolute()
            && match self {
                Self::Exists => kind()?.is_some(),
                Self::IsFile => matches!(kind()?, Some(Kind::File { .. })),
                Self::IsFolder => matches!(kind()?, Some(Kind::Folder)),
                Self::HasContents => matches!(kind()?, Some(Kind::File { length: 1.. })),
                Self::IsLink => request.files.is_link(path)?,
            })
    }
}
