//! Opens a tenant's mounts.

use crate::config;
use anyhow::{Context, Result, bail, ensure};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, DirBuilderExt as _};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

/// The system's, with no link in its path.
pub static CA_BUNDLE: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| openssl_probe::probe().cert_file?.canonicalize().ok());

pub struct Mount {
    pub at: PathBuf,
    pub source: Source,
    pub writable: bool,
}

pub enum Source {
    Folder(Dir),
    /// A folder of an enclosing mount, mounted again to make it writable.
    Subfolder(Dir),
    /// One name in a folder, whose other names stay out of reach.
    File(Arc<Dir>, PathBuf),
    /// The host's device of the same path.
    Device,
    Hidden,
}

/// Returns the mounts, the deepest first. Makes the writable folders that are missing.
pub fn open(config: &config::Files) -> Result<Vec<Mount>> {
    let tmp = &config.tmp;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(tmp);
    made.with_context(|| format!("cannot create {}: set `state_dir` to a writable folder", tmp.display()))?;
    let tmp = open_one(&config::Mount::new(tmp, "/tmp", true), &[])?;
    Ok(deepest_first(standard().into_iter().chain(tmp).chain(declared(config)?)))
}

/// Those that the operator has named.
pub fn declared(config: &config::Files) -> Result<Vec<Mount>> {
    let open = |mount: &config::Mount| {
        open_one(mount, &config.hidden).with_context(|| format!("cannot mount {}", mount.host.display()))
    };
    Ok(deepest_first(config.mounts.iter().map(open).collect::<Result<Vec<_>>>()?.into_iter().flatten()))
}

/// Of two at one place, the later wins.
fn deepest_first(mounts: impl DoubleEndedIterator<Item = Mount>) -> Vec<Mount> {
    let mut mounts: Vec<_> = mounts.rev().collect();
    mounts.sort_by(|one, other| other.at.cmp(&one.at));
    mounts.dedup_by(|earlier, later| earlier.at == later.at);
    mounts
}

fn standard() -> Vec<Mount> {
    static BUNDLE: LazyLock<Option<(Arc<Dir>, PathBuf)>> = LazyLock::new(|| in_its_folder(CA_BUNDLE.as_ref()?).ok());
    let device = |at: &str, writable| Mount { at: at.into(), source: Source::Device, writable };
    let bundle = |at: &str| {
        BUNDLE.clone().map(|(dir, name)| Mount { at: at.into(), source: Source::File(dir, name), writable: false })
    };
    let mut mounts = vec![device("/dev/null", true), device("/dev/urandom", false)];
    // OpenSSL looks in the first place and curl in the second.
    mounts.extend(["/etc/ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt"].into_iter().filter_map(bundle));
    mounts
}

fn in_its_folder(file: &Path) -> Result<(Arc<Dir>, PathBuf)> {
    let (Some(folder), Some(name), true) = (file.parent(), file.file_name(), file.is_file()) else {
        bail!("it is neither a folder nor a regular file")
    };
    Ok((Arc::new(Dir::open_ambient_dir(folder, ambient_authority())?), name.into()))
}

fn open_one(config: &config::Mount, hidden: &[PathBuf]) -> Result<Vec<Mount>> {
    let host = &config.host;
    // It was this path that was checked against the other tenants'.
    ensure!(host.canonicalize()? == *host, "a link has taken its place: run `kraal restart` to follow it");
    let writable = config.writable.iter().any(|folder| folder.as_os_str().is_empty());
    if !host.is_dir() {
        let (dir, name) = in_its_folder(host)?;
        return Ok(vec![Mount { at: config.guest.clone(), source: Source::File(dir, name), writable }]);
    }

    let dir = Dir::open_ambient_dir(host, ambient_authority())?;
    let mut mounts = Vec::new();
    for folder in config.outermost_writable().filter(|_| !writable) {
        let source = Source::Subfolder(open_subfolder(&dir, folder)?);
        mounts.push(Mount { at: config.guest.join(folder), source, writable: true });
    }
    for inside in hidden.iter().filter_map(|path| path.strip_prefix(host).ok()) {
        mounts.push(Mount { at: config.guest.join(inside), source: Source::Hidden, writable: false });
    }
    mounts.push(Mount { at: config.guest.clone(), source: Source::Folder(dir), writable });
    Ok(mounts)
}

fn open_subfolder(dir: &Dir, folder: &Path) -> Result<Dir> {
    let make = || dir.create_dir_with(folder, cap_std::fs::DirBuilder::new().recursive(true).mode(0o755));
    dir.open_dir(folder).or_else(|_| make().and_then(|()| dir.open_dir(folder))).with_context(|| {
        format!(
            "cannot open or make its writable folder `{}`; if that is a link to another place, use `mounts`",
            folder.display()
        )
    })
}
