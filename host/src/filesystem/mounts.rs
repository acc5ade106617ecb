//! Opens a tenant's mounts.

use super::disk::is_disk_full;
use super::modes::create_open_folders;
use super::origin::Origin;
use crate::config;
use crate::network::CA_BUNDLE;
use anyhow::{Context, Result, bail, ensure};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

/// Where Debian's PHP keeps sessions. Applications and copied php.ini files name it, and check that it is writable.
pub const SESSIONS: &str = "/var/lib/php/sessions";

pub struct Mount {
    pub at: PathBuf,
    pub source: Source,
    pub writable: bool,
    /// Where the folder is on the host. `None` for the standard mounts, hidden paths and nested writable folders.
    pub origin: Option<Origin>,
}

impl Mount {
    fn new(at: impl Into<PathBuf>, source: Source, writable: bool) -> Self {
        Self { at: at.into(), source, writable, origin: None }
    }

    /// Records `host` as the path at which the mount's folder was opened.
    fn found_at(mut self, host: &Path, is_created_if_missing: bool) -> Result<Self> {
        self.origin = self.dir().map(|dir| Origin::new(dir, host, is_created_if_missing)).transpose()?;
        Ok(self)
    }

    pub fn dir(&self) -> Option<&Dir> {
        match &self.source {
            Source::Folder(dir) | Source::Subfolder(dir) => Some(dir),
            Source::File(dir, _) => Some(dir),
            Source::Tmp | Source::Device | Source::Hidden => None,
        }
    }
}

pub enum Source {
    Folder(Dir),
    /// A folder of an enclosing mount, mounted again to make it writable.
    Subfolder(Dir),
    /// One name in a folder, whose other names stay out of reach.
    File(Arc<Dir>, PathBuf),
    /// The tenant's `/tmp` under a second name.
    Tmp,
    /// The host's device of the same path.
    Device,
    /// Masks a path of the enclosing mount, so that the tenant finds nothing there.
    Hidden,
}

/// Opens all of a tenant's mounts, and returns them deepest first. Creates the writable folders that are missing.
pub fn open(config: &config::Files) -> Result<Vec<Mount>> {
    let tmp = &config.tmp;
    if let Err(error) = DirBuilder::new().recursive(true).mode(0o700).create(tmp) {
        let fix = if is_disk_full(&error) { "make room on its disk" } else { "set `state_dir` to a writable folder" };
        bail!("cannot create {}: {error}; {fix}", tmp.display());
    }
    let mut tmp = open_one(&config::Mount::new(tmp, "/tmp", true), &[])?;
    for origin in tmp.iter_mut().filter_map(|mount| mount.origin.as_mut()) {
        origin.is_created_if_missing = true;
    }
    let declared = declared(config)?;
    let has_sessions = declared.iter().any(|mount| mount.writable && Path::new(SESSIONS).starts_with(&mount.at));
    let sessions = (!has_sessions).then(|| Mount::new(SESSIONS, Source::Tmp, true));
    Ok(deepest_first(standard().into_iter().chain(tmp).chain(sessions).chain(declared)))
}

/// Opens only the mounts that the configuration names.
pub fn declared(config: &config::Files) -> Result<Vec<Mount>> {
    let open = |mount: &config::Mount| {
        open_one(mount, &config.hidden).with_context(|| format!("cannot mount {}", mount.host.display()))
    };
    Ok(deepest_first(config.mounts.iter().map(open).collect::<Result<Vec<_>>>()?.into_iter().flatten()))
}

/// Fails if Landlock keeps the process out of a mount.
///
/// Opening a folder as a mount succeeds even then. But Landlock does not restrict `access`, so a folder that `access`
/// allows and `open` refuses is one that Landlock has blocked.
pub(super) fn check_landlock(config: &config::Files) -> Result<()> {
    for config::Mount { host, .. } in &config.mounts {
        let is_refused = std::fs::File::open(host).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        ensure!(
            !is_refused || rustix::fs::access(host, rustix::fs::Access::READ_OK).is_err(),
            "{} is outside what the server could open when it started: use `kraal serve --replace`, and to replace \
             it while the server runs, `roots` must name the folder above it",
            host.display()
        );
    }
    Ok(())
}

/// Sorts the mounts so that a search finds the innermost first. Of two at the same path, the later is kept.
fn deepest_first(mounts: impl DoubleEndedIterator<Item = Mount>) -> Vec<Mount> {
    let mut mounts: Vec<_> = mounts.rev().collect();
    mounts.sort_by(|one, other| other.at.cmp(&one.at));
    mounts.dedup_by(|earlier, later| earlier.at == later.at);
    mounts
}

/// Returns the mounts that every tenant has: two devices and the CA bundle.
fn standard() -> Vec<Mount> {
    static BUNDLE: LazyLock<Option<(Arc<Dir>, PathBuf)>> = LazyLock::new(|| open_parent(CA_BUNDLE.as_ref()?).ok());
    let device = |at: &str, writable| Mount::new(at, Source::Device, writable);
    let bundle = |at: &str| BUNDLE.clone().map(|(dir, name)| Mount::new(at, Source::File(dir, name), false));
    let mut mounts = vec![device("/dev/null", true), device("/dev/urandom", false)];
    // OpenSSL looks in the first place and curl in the second.
    mounts.extend(["/etc/ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt"].into_iter().filter_map(bundle));
    mounts
}

fn open_parent(file: &Path) -> Result<(Arc<Dir>, PathBuf)> {
    let (Some(folder), Some(name), true) = (file.parent(), file.file_name(), file.is_file()) else {
        bail!("it is neither a folder nor a regular file")
    };
    Ok((Arc::new(Dir::open_ambient_dir(folder, ambient_authority())?), name.into()))
}

fn open_one(config: &config::Mount, hidden: &[PathBuf]) -> Result<Vec<Mount>> {
    let host = &config.host;
    // Isolation from other tenants was checked for this exact path, so it must not have become a link since.
    ensure!(host.canonicalize()? == *host, "a link has taken its place: run `kraal restart` to follow it");
    let writable = config.writable.iter().any(|folder| folder.as_os_str().is_empty());
    if !host.is_dir() {
        let (dir, name) = open_parent(host)?;
        let folder = host.parent().unwrap_or(host);
        return Ok(vec![Mount::new(&config.guest, Source::File(dir, name), writable).found_at(folder, false)?]);
    }

    let dir = Dir::open_ambient_dir(host, ambient_authority())?;
    let mut mounts = Vec::new();
    for folder in config.outermost_writable().filter(|_| !writable) {
        let mount = |dir| Mount::new(config.guest.join(folder), Source::Subfolder(dir), true);
        match config.enclosing_writable(folder) {
            None => mounts.push(mount(open_subfolder(&dir, folder)?).found_at(&host.join(folder), true)?),
            // The tenant can put a link there, which must not make anything else writable.
            Some((outer, rest)) => {
                let inner = open_subfolder(&open_subfolder(&dir, outer)?, &Path::new(".").join(rest));
                mounts.extend(inner.ok().map(mount));
            }
        }
    }
    for inside in hidden.iter().filter_map(|path| path.strip_prefix(host).ok()) {
        mounts.push(Mount::new(config.guest.join(inside), Source::Hidden, false));
    }
    mounts.push(Mount::new(&config.guest, Source::Folder(dir), writable).found_at(host, false)?);
    Ok(mounts)
}

fn open_subfolder(dir: &Dir, folder: &Path) -> Result<Dir> {
    let make = || create_open_folders(dir, folder);
    dir.open_dir(folder).or_else(|_| make().and_then(|()| dir.open_dir(folder))).with_context(|| {
        format!(
            "cannot open or make its writable folder `{}`; if that is a link to another place, use `mounts`",
            folder.display()
        )
    })
}
