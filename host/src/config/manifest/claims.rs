//! The host paths that each tenant names, and those of the server.

use super::include::Include;
use crate::config::parse::Origin;
use crate::config::settings::resolved_path::ResolvedPath;
use std::path::{Path, PathBuf};

/// A host path, and the line that names it.
pub struct Claim {
    pub resolved: ResolvedPath,
    pub origin: Origin,
}

/// All the host paths of one tenant.
#[derive(Default)]
pub struct Claims {
    /// Each mount, with its writable folders, relative to it.
    pub mounts: Vec<(Claim, Vec<PathBuf>)>,
    pub writable: Vec<Claim>,
    pub secrets: Vec<Claim>,
    pub sockets: Vec<Claim>,
    pub error_pages: Vec<Claim>,
    pub logs: Vec<Claim>,
}

impl Claims {
    /// The paths that no tenant may be able to change, not even this one, each with a description for messages.
    pub fn unchangeable(&self) -> impl Iterator<Item = (&Claim, &'static str)> {
        let lists =
            [(&self.secrets, "the secret"), (&self.sockets, "the socket"), (&self.error_pages, "the error pages in")];
        let lists = lists.into_iter().chain([(&self.logs, "the logs in")]);
        lists.flat_map(|(claims, what)| claims.iter().map(move |claim| (claim, what)))
    }

    /// The paths that are hidden from every mount that contains them.
    pub fn private(&self) -> impl Iterator<Item = &Path> {
        self.secrets.iter().chain(&self.logs).map(|claim| &*claim.resolved.end)
    }

    /// Every path, and every link on the way to one.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let claims = self.mounts.iter().map(|(claim, _)| claim).chain(&self.writable);
        claims.chain(self.unchangeable().map(|(claim, _)| claim)).flat_map(|claim| claim.resolved.links_and_end())
    }
}

/// A tenant, as far as its separation from the others is concerned.
pub struct Party {
    pub name: String,
    pub declared: Origin,
    pub claims: Claims,
}

/// The host paths of the server itself.
pub struct ServerPaths {
    pub state: ResolvedPath,
    /// The manifest, its included files, and the server's keys and tokens, each with a description for messages.
    pub files: Vec<(ResolvedPath, &'static str)>,
    /// The folders for profiles, core dumps, records and the API's declarations.
    pub outputs: Vec<ResolvedPath>,
    pub includes: Vec<Include>,
}
