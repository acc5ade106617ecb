//! Reads an archive that may be hostile into the staging folders.
//!
//! Every name is opened from its folder's descriptor, and no link is followed, so a member can be written only below
//! its staging folder. Owners and special mode bits are ignored.

use super::format::{self, Budget, Description, MAX_DOCUMENT_BYTES, MAX_NAME_BYTES, Report};
use super::pack::BUFFER_BYTES;
use super::staging::{NEW, Staging};
use super::{ensure_room, interrupt};
use anyhow::{Context, Result, bail, ensure};
use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, XattrFlags};
use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};
use tar::EntryType;

pub const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// The limit on a member's headers, which the `tar` crate reads into memory, and on the padding after the last member.
const MAX_HEADER_BYTES: u64 = 1 << 20;

const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";

/// Linux's own limit on an attribute.
const MAX_ACL_BYTES: usize = 64 << 10;

const MAGIC_BYTES: u64 = 4;

/// The archive's bytes, of which only `allowance` more may be read.
pub struct Input {
    bytes: Box<dyn Read>,
    allowance: Rc<Cell<u64>>,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        interrupt::check()?;
        let count = self.bytes.read(buffer)?;
        let rest = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(rest.ok_or_else(|| io::Error::other("a member's header is too large"))?);
        Ok(count)
    }
}

pub struct Archive {
    tar: tar::Archive<Input>,
    allowance: Rc<Cell<u64>>,
}

impl Archive {
    pub fn open(mut source: impl Read + 'static) -> Result<Self> {
        let mut magic = Vec::new();
        source.by_ref().take(MAGIC_BYTES).read_to_end(&mut magic)?;
        let source = BufReader::with_capacity(BUFFER_BYTES, io::Cursor::new(magic.clone()).chain(source));
        let bytes: Box<dyn Read> = match magic[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            // The second is a frame to skip, with which `pzstd` starts.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::with_buffer(source)?),
            _ => Box::new(source),
        };
        let allowance = Rc::<Cell<u64>>::default();
        Ok(Self { tar: tar::Archive::new(Input { bytes, allowance: allowance.clone() }), allowance })
    }

    pub fn members(&mut self) -> Result<Members<'_>> {
        Ok(Members { entries: self.tar.entries()?, allowance: &self.allowance })
    }

    /// Reads to the end, which is where a compressed stream has its checksum.
    pub fn finish(self) -> Result<()> {
        self.allowance.set(MAX_HEADER_BYTES);
        io::copy(&mut self.tar.into_inner(), &mut io::sink()).map(drop).context("the archive's end is damaged")
    }
}

type Entry<'a> = tar::Entry<'a, Input>;

pub struct Members<'a> {
    entries: tar::Entries<'a, Input>,
    allowance: &'a Cell<u64>,
}

/// The members that are not files of the tenant.
#[derive(Default)]
pub struct Extras {
    pub certificate: Option<Vec<u8>>,
    /// The name of the member that has the database, and its contents.
    pub dump: Option<(&'static str, File)>,
    pub report: Report,
}

impl<'a> Members<'a> {
    /// The previous member must have been read to its end.
    fn next(&mut self) -> Result<Option<(PathBuf, Entry<'a>)>> {
        self.allowance.set(MAX_HEADER_BYTES);
        let Some(entry) = self.entries.next().transpose().context("cannot read the archive")? else { return Ok(None) };
        self.allowance.set(u64::MAX);
        Ok(Some((safe_name(&entry.path_bytes())?, entry)))
    }

    pub fn description(&mut self) -> Result<Description> {
        const FOREIGN: &str = "this is not an archive of `kraal backup`";
        let first = self.next().context(FOREIGN)?.filter(|(name, _)| name == Path::new(format::DESCRIPTION));
        let (_, entry) = first.with_context(|| format!("{FOREIGN}: it must start with {}", format::DESCRIPTION))?;
        let description = json(entry).with_context(|| format!("cannot read {}", format::DESCRIPTION))?;
        let version = &description["format"];
        ensure!(*version == format::VERSION, "the archive has format {version}, which this release does not know");
        serde_json::from_value(description).with_context(|| format!("cannot read {}", format::DESCRIPTION))
    }

    /// Unpacks all that follows the description. A dump goes to an unnamed file in `spool`.
    pub fn unpack(
        &mut self,
        into: &[Staging],
        skipped: &[PathBuf],
        spool: &Path,
        mut budget: Budget,
    ) -> Result<Extras> {
        let mut extras = Extras::default();
        while let Some((name, mut entry)) = self.next()? {
            budget.take_member(entry.size())?;
            if name == Path::new(format::REPORT) {
                extras.report = serde_json::from_value(json(entry)?)?;
                ensure!(self.next()?.is_none(), "the archive goes on after {}", format::REPORT);
                return Ok(extras);
            }
            let dump = [format::MYSQL_DUMP, format::CUSTOM_DUMP].into_iter().find(|dump| name == Path::new(dump));
            if let Some(staging) = into.iter().find(|staging| name.starts_with(&staging.place.member)) {
                create(&staging.folder, &staging.place.member, &name, &mut entry)
                    .and_then(|()| if entry.header().entry_type().is_dir() { keep_acl(staging, &name) } else { Ok(()) })
                    .with_context(|| format!("cannot restore {name:?}"))?;
            } else if let Some(member) = dump {
                let file = tempfile::tempfile_in(spool)?;
                fill(&file, &mut entry).with_context(|| format!("cannot unpack {member}"))?;
                extras.dump = Some((member, file));
            } else if name == Path::new(format::CERTIFICATE) {
                extras.certificate = Some(document(entry)?);
            } else {
                ensure!(skipped.iter().any(|tree| name.starts_with(tree)), "the archive has a stray member, {name:?}");
                io::copy(&mut entry, &mut io::sink())?;
            }
        }
        bail!("the archive has been cut short: it must end with {}", format::REPORT)
    }
}

/// Accepts only a relative name that stays below the archive's top.
fn safe_name(bytes: &[u8]) -> Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(bytes));
    ensure!(format::is_within_name_limits(path), "the archive has a name that is too long, or nested too deeply");
    let parts = path.components().filter(|part| *part != Component::CurDir);
    let is_inside = parts.clone().all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_inside, "the archive has a name that leads outside it, {path:?}");
    Ok(parts.collect())
}

fn document(mut entry: Entry) -> Result<Vec<u8>> {
    ensure!(entry.size() <= MAX_DOCUMENT_BYTES, "{:?} is larger than {MAX_DOCUMENT_BYTES} bytes", entry.path()?);
    let mut bytes = Vec::new();
    entry.read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 == entry.size(), "the archive has been cut short");
    Ok(bytes)
}

fn json(entry: Entry) -> Result<serde_json::Value> {
    let bytes = document(entry)?;
    Ok(serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))?)
}

/// Opens the folder that holds the member `name` of the tree `top`, and returns the member's name in it.
fn locate<'a>(staging: &File, top: &Path, name: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
    let mut folder = staging.as_fd().try_clone_to_owned()?;
    let mut last = OsStr::new(NEW);
    for part in name.strip_prefix(top).ok().context("a hard link leads to another tree")? {
        folder = rustix::fs::openat(&folder, last, FOLDER, Mode::empty())
            .context("what it is in is not a folder that the archive has made")?;
        last = part;
    }
    Ok((folder, last))
}

fn is_regular(folder: &OwnedFd, name: &OsStr) -> bool {
    rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
        .is_ok_and(|found| FileType::from_raw_mode(found.st_mode) == FileType::RegularFile)
}

fn create(staging: &File, top: &Path, member: &Path, entry: &mut Entry) -> Result<()> {
    // Folders, links and empty files take room too.
    ensure_room(staging)?;
    let (folder, name) = locate(staging, top, member)?;
    let kind = entry.header().entry_type();
    let mode = Mode::from_raw_mode(entry.header().mode()? & 0o777);
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    let has_contents = matches!(kind, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse);
    ensure!(has_contents || entry.size() == 0, "it is not a file, and yet has contents");
    // A file that has changed during the backup comes again. It is never written in place, as it may have other names.
    if (has_contents || kind == EntryType::Link) && is_regular(&folder, name) {
        rustix::fs::unlinkat(&folder, name, AtFlags::empty())?;
    }
    match kind {
        _ if has_contents => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::openat(&folder, name, flags, Mode::RUSR | Mode::WUSR)?);
            fill(&file, entry)?;
            rustix::fs::fchmod(&file, mode | Mode::RUSR)?;
            if let Some(time) = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime()?)) {
                file.set_modified(time)?;
            }
        }
        EntryType::Directory => {
            rustix::fs::mkdirat(&folder, name, Mode::RWXU)?;
            rustix::fs::fchmod(rustix::fs::openat(&folder, name, FOLDER, Mode::empty())?, mode | Mode::RWXU)?;
        }
        // The server resolves a link inside the tenant's own tree, but follows one that stands for a whole mount.
        EntryType::Symlink if member != top => {
            ensure!(target.len() <= MAX_NAME_BYTES, "its target is too long");
            rustix::fs::symlinkat(OsStr::from_bytes(&target), &folder, name)?;
        }
        EntryType::Link => {
            let original = safe_name(&target)?;
            let (its_folder, its_name) = locate(staging, top, &original)?;
            ensure!(is_regular(&its_folder, its_name), "a hard link leads to no file of the archive");
            rustix::fs::linkat(&its_folder, its_name, &folder, name, AtFlags::empty())?;
        }
        _ => bail!("a member of the kind {kind:?} is not allowed there"),
    }
    Ok(())
}

/// An archive has no ACLs, since users differ between servers. So that a customer's SFTP user keeps its access, the top
/// folder and the writable ones take the default ACL of those that they replace, and what is unpacked inherits it.
fn keep_acl(staging: &Staging, member: &Path) -> Result<()> {
    let place = &staging.place;
    let inside = member.strip_prefix(&place.member)?;
    let is_named = member == place.member || place.writable.iter().any(|path| path == inside);
    let mut acl = Vec::with_capacity(if is_named { MAX_ACL_BYTES } else { 0 });
    if is_named && rustix::fs::lgetxattr(place.host.join(inside), DEFAULT_ACL, spare_capacity(&mut acl)).is_ok() {
        let (parent, name) = locate(&staging.folder, &place.member, member)?;
        let folder = rustix::fs::openat(parent, name, FOLDER, Mode::empty())?;
        for attribute in [ACCESS_ACL, DEFAULT_ACL] {
            rustix::fs::fsetxattr(&folder, attribute, &acl, XattrFlags::empty())?;
        }
    }
    Ok(())
}

/// Writes a member's contents, with holes for long runs of zeros.
fn fill(file: &File, entry: &mut Entry) -> Result<()> {
    let mut chunk = Vec::new();
    let mut offset = 0;
    while offset < entry.size() {
        interrupt::check()?;
        chunk.clear();
        let count = entry.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut chunk)? as u64;
        ensure!(count > 0, "the archive has been cut short");
        if chunk.iter().any(|byte| *byte != 0) {
            ensure_room(file)?;
            file.write_all_at(&chunk, offset)?;
        }
        offset += count;
    }
    Ok(file.set_len(offset)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;
    use std::io::Cursor;

    #[test]
    fn no_sequence_of_members_changes_anything_outside_the_staging_folder() -> Result<()> {
        let outside = tempfile::tempdir()?;
        std::fs::write(outside.path().join("a"), "untouched")?;
        let kinds =
            vec![EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link, EntryType::Fifo];
        let member = (prop::sample::select(kinds), "files(/(a|a|b|\\.\\.)){1,2}", "(files|\\.\\.)(/(a|\\.\\.)){0,2}");
        let created = Cell::new(0);
        property::check(prop::collection::vec(member, 1..6), |members| {
            let mut tar = tar::Builder::new(Vec::new());
            for (kind, name, target) in
                [(EntryType::Directory, "files".into(), String::new())].into_iter().chain(members)
            {
                let mut header = tar::Header::new_gnu();
                header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
                header.set_link_name_literal(target)?;
                header.set_entry_type(kind);
                header.set_mode(0o4777);
                header.set_size(0);
                header.set_cksum();
                tar.append(&header, io::empty())?;
            }
            let staging = tempfile::tempdir_in(outside.path())?;
            let folder = File::open(staging.path())?;
            let mut archive = Archive::open(Cursor::new(tar.into_inner()?)).expect("it is in memory");
            let mut members = archive.members().expect("it is unread");
            // Unlike a restore, this goes on after a refusal.
            while let Some(next) = members.next().transpose() {
                let outcome = next.and_then(|(name, mut entry)| create(&folder, "files".as_ref(), &name, &mut entry));
                created.set(created.get() + usize::from(outcome.is_ok()));
            }
            prop_assert_eq!(staging.path().read_dir()?.count(), 1);
            prop_assert_eq!(outside.path().read_dir()?.count(), 2);
            prop_assert_eq!(std::os::unix::fs::MetadataExt::nlink(&outside.path().join("a").metadata()?), 1);
            prop_assert_eq!(std::fs::read_to_string(outside.path().join("a"))?, "untouched");
            Ok(())
        });
        assert!(created.get() > 1300, "{}", created.get());
        Ok(())
    }
}
