//! A private folder beside a place, in which its replacement is built, and from which the two are swapped.

use super::places::Place;
use crate::hardening::BorrowedUser;
use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, RenameFlags};
use rustix::io::Errno;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// The names of the replacement and of what it has replaced, in the private folder.
pub const NEW: &str = "new";
const OLD: &str = "old";

pub struct Staging<'a> {
    pub place: Place,
    pub folder: File,
    path: PathBuf,
    /// The missing parents that were created for the place, outermost first.
    created: Vec<PathBuf>,
    user: &'a BorrowedUser,
    /// Set while the folder holds the only copy of the old files that is still needed.
    is_precious: bool,
}

impl<'a> Staging<'a> {
    pub fn create(place: Place, user: &'a BorrowedUser) -> Result<Self> {
        let owner = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let parent = place.host.parent().context("the root folder cannot be replaced")?;
        let mut created = Vec::new();
        let create = || {
            let missing = Vec::from_iter(parent.ancestors().take_while(|above| !above.exists()));
            for folder in missing.into_iter().rev() {
                fs::create_dir(folder)?;
                fs::set_permissions(folder, Permissions::from_mode(if place.is_state { 0o700 } else { 0o755 }))?;
                created.push(folder.to_owned());
            }
            let mut builder = tempfile::Builder::new();
            let private =
                builder.prefix(".kraal-restore-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
            let folder =
                File::from(rustix::fs::open(private.path(), super::unpack::FOLDER, rustix::fs::Mode::empty())?);
            fchown(&folder, Some(owner.0), Some(owner.1))?;
            io::Result::Ok((folder, private.keep()))
        };
        let (folder, path) =
            act(&place, user, create).with_context(|| format!("cannot create a folder in {}", parent.display()))?;
        Ok(Self { place, folder, path, created, user, is_precious: false })
    }

    pub fn is_filled(&self) -> bool {
        rustix::fs::statat(&self.folder, NEW, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// Checks that the paths that the tenant's settings name will lead where they do now, and waits for the disk.
    pub fn finish(&self) -> Result<()> {
        for path in self.place.named.iter().flat_map(|path| path.ancestors()) {
            let new = self.path.join(NEW).join(path).read_link().ok();
            let old = self.place.host.join(path);
            ensure!(
                new.is_none() || new == old.read_link().ok(),
                "the archive would make {} a link to elsewhere, and the tenant's settings name that path",
                old.display()
            );
        }
        Ok(rustix::fs::syncfs(&self.folder)?)
    }

    pub fn swap_in(&mut self) -> Result<()> {
        let host = &self.place.host;
        act(&self.place, self.user, || swap(&self.path.join(NEW), host, &self.path.join(OLD))).with_context(|| {
            format!("cannot replace {}; if it is a mount point, use a folder in it", host.display())
        })?;
        self.is_precious = true;
        Ok(())
    }

    /// Undoes `swap_in`, if that has happened.
    pub fn swap_out(&mut self) -> Result<()> {
        if self.is_precious {
            let (host, old, new) = (&self.place.host, self.path.join(OLD), self.path.join(NEW));
            let undo = || if old.symlink_metadata().is_ok() { swap(&old, host, &new) } else { fs::rename(host, &new) };
            act(&self.place, self.user, undo)
                .with_context(|| format!("cannot put back {}, which is in {}", host.display(), old.display()))?;
            self.is_precious = false;
        }
        Ok(())
    }

    /// Gives up the old files.
    pub fn commit(mut self) {
        self.is_precious = false;
        self.created.clear();
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        if self.is_precious {
            return;
        }
        act(&self.place, self.user, || {
            if let Err(error) = fs::remove_dir_all(&self.path) {
                eprintln!("kraal: cannot remove {}: {error}", self.path.display());
            }
            self.created.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
        });
    }
}

fn act<T>(place: &Place, user: &BorrowedUser, action: impl FnOnce() -> T) -> T {
    if place.is_state { action() } else { user.as_invoker(action) }
}

/// Moves `incoming` to `place`, and whatever was there to `outgoing`. Where the file system can exchange two names, the
/// place is never empty.
fn swap(incoming: &Path, place: &Path, outgoing: &Path) -> io::Result<()> {
    use rustix::fs::CWD;
    match rustix::fs::renameat_with(CWD, incoming, CWD, place, RenameFlags::EXCHANGE) {
        Ok(()) => fs::rename(incoming, outgoing).inspect_err(|_| {
            let _ = rustix::fs::renameat_with(CWD, incoming, CWD, place, RenameFlags::EXCHANGE);
        })?,
        Err(Errno::NOENT) => fs::rename(incoming, place)?,
        Err(Errno::INVAL | Errno::NOSYS) => {
            fs::rename(place, outgoing)?;
            fs::rename(incoming, place).inspect_err(|_| drop(fs::rename(outgoing, place)))?;
        }
        Err(error) => return Err(error.into()),
    }
    // The swap has happened, so a failure here must not be reported as if it had not.
    let _ = place.parent().map(|parent| File::open(parent)?.sync_all());
    Ok(())
}
