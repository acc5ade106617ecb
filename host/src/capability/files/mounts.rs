//! Opens a tenant's mounts.

use crate::config;
use anyhow::{Context, Result, bail, ensure};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, DirBuilderExt as _};
use std::fs::{DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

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
    File(Dir, PathBuf),
    /// The host's device of the same path.
    Device,
    Hidden,
}

/// Returns the mounts, the deepest first, and the folder behind `/tmp` if that is to go with them.
pub fn open(config: &config::Files) -> Result<(Vec<Mount>, Option<TempDir>)> {
    let (tmp, temporary) = match &config.tmp {
        Some(tmp) => {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(tmp);
            made.with_context(|| format!("cannot create {}: set `state_dir` to a writable folder", tmp.display()))?;
            (tmp.clone(), None)
        }
        None => {
            let folder = tempfile::Builder::new().prefix("kraal-").permissions(Permissions::from_mode(0o700)).tempdir();
            let folder = folder.context("cannot create a temporary folder: set TMPDIR to a writable one")?;
            (folder.path().to_owned(), Some(folder))
        }
    };

    let device = |at: &str, writable| Mount { at: at.into(), source: Source::Device, writable };
    let mut mounts = vec![device("/dev/null", true), device("/dev/urandom", false)];
    // OpenSSL looks in the first place and curl in the second.
    if let Some(bundle) = openssl_probe::probe().cert_file {
        for at in ["/etc/ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt"] {
            mounts.extend(open_one(&config::Mount::new(&bundle, at, false), &[]).context("cannot open the CA bundle")?);
        }
    }
    mounts.extend(open_one(&config::Mount::new(tmp, "/tmp", true), &[])?);
    for mount in &config.mounts {
        mounts
            .extend(open_one(mount, &config.hidden).with_context(|| format!("cannot mount {}", mount.host.display()))?);
    }
    mounts.reverse();
    mounts.sort_by(|one, other| other.at.cmp(&one.at));
    mounts.dedup_by(|earlier, later| earlier.at == later.at);
    Ok((mounts, temporary))
}

fn open_one(config: &config::Mount, hidden: &[PathBuf]) -> Result<Vec<Mount>> {
    let host = config.host.canonicalize()?;
    let writable = config.writable.iter().any(|folder| folder.as_os_str().is_empty());
    if !host.is_dir() {
        let (Some(folder), Some(name), true) = (host.parent(), host.file_name(), host.is_file()) else {
            bail!("it is neither a folder nor a regular file")
        };
        let source = Source::File(Dir::open_ambient_dir(folder, ambient_authority())?, name.into());
        return Ok(vec![Mount { at: config.guest.clone(), source, writable }]);
    }

    let dir = Dir::open_ambient_dir(&host, ambient_authority())?;
    let mut mounts = Vec::new();
    // A folder inside a writable one is left out: the tenant could swap it for a link to a read-only one.
    let is_outermost =
        |folder: &&PathBuf| !config.writable.iter().any(|other| other != *folder && folder.starts_with(other));
    for folder in config.writable.iter().filter(is_outermost).filter(|_| !writable) {
        let source = Source::Subfolder(open_subfolder(&dir, folder)?);
        mounts.push(Mount { at: config.guest.join(folder), source, writable: true });
    }
    for path in hidden.iter().filter_map(|path| path.canonicalize().ok()) {
        if let Ok(inside) = path.strip_prefix(&host) {
            // Where the tenant can make links, it could race its way past the mount that hides this.
            ensure!(
                path != host && !config.writable.iter().any(|folder| inside.starts_with(folder)),
                "the tenant could change {}, which is the server's own: move that out of its writable folders",
                path.display()
            );
            mounts.push(Mount { at: config.guest.join(inside), source: Source::Hidden, writable: false });
        }
    }
    mounts.push(Mount { at: config.guest.clone(), source: Source::Folder(dir), writable });
    Ok(mounts)
}

fn open_subfolder(dir: &Dir, folder: &Path) -> Result<Dir> {
    let made = dir.create_dir_with(folder, cap_std::fs::DirBuilder::new().recursive(true).mode(0o755));
    dir.open_dir(folder).or_else(|error| made.and(Err(error))).with_context(|| {
        format!(
            "cannot open its writable folder `{}`; if that is a link to another place, use `mounts`",
            folder.display()
        )
    })
}
