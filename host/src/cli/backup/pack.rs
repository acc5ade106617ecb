//! Writes a tenant's folders to an archive while the tenant changes them.
//!
//! Every name is opened from its folder's descriptor, and no link is followed. The folders are walked several times,
//! and each `Pass` adds what the earlier ones lack.

use super::format::{Budget, Report, is_within_name_limits};
use super::interrupt;
use super::sqlite::{self, Copier, JOURNAL, WAL, WAL_INDEX, with_suffix};
use anyhow::{Context, Result};
use cap_fs_ext::DirExt;
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::{Mode, OFlags, SeekFrom};
use rustix::io::Errno;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use tar::{EntryType, Header};

/// A file up to this size is read whole before it is stored, and again if it has changed meanwhile.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const READ_ATTEMPTS: usize = 3;

pub const BUFFER_BYTES: usize = 256 << 10;

/// A database's rows name files, so files are stored both before it, in case they are deleted afterwards, and after it,
/// in case they have only just been made.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// Everything but SQLite's databases. This is the long one.
    Files,
    /// The databases, and new files.
    Databases,
    /// New and changed files.
    Changes,
}

/// Changes whenever a file does. A tenant cannot set any of it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    inode: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self { inode: (metadata.dev(), metadata.ino()), length: metadata.len(), changed }
    }

    pub fn is_older_than(&self, age: Duration) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let changed = Duration::from_secs(seconds.unsigned_abs()) + Duration::from_nanos(nanoseconds.unsigned_abs());
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.saturating_sub(changed) > age)
    }
}

/// Opens a regular file for reading. A link is refused, and a FIFO gives `None` without blocking.
pub fn open_regular(folder: &Dir, name: &OsStr) -> io::Result<Option<(File, Metadata)>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty())?);
    let metadata = Metadata::from_file(&file)?;
    Ok(metadata.is_file().then_some((file, metadata)))
}

/// A folder or a single file, and its name in the archive. A folder stays open, so all passes see the same release.
pub struct Tree {
    member: PathBuf,
    host: PathBuf,
    folder: Dir,
    name: OsString,
    /// The members to leave out.
    hidden: HashSet<PathBuf>,
}

impl Tree {
    pub fn open(member: PathBuf, host: &Path, hidden: &[PathBuf]) -> Result<Self> {
        let open = || {
            let (Some(parent), Some(name)) = (host.parent(), host.file_name()) else {
                return Err(io::Error::other("it has no parent"));
            };
            let parent = Dir::open_ambient_dir(parent, ambient_authority())?;
            if parent.symlink_metadata(name)?.is_file() {
                return Ok((parent, name.to_owned()));
            }
            let folder = parent.open_dir_nofollow(name)?;
            folder.entries().map(|_| (folder, ".".into()))
        };
        let (folder, name) = open().with_context(|| format!("cannot read {}", host.display()))?;
        let hidden = hidden.iter().filter_map(|path| Some(member.join(path.strip_prefix(host).ok()?))).collect();
        Ok(Self { member, host: host.to_owned(), folder, name, hidden })
    }

    /// A folder that a deploy or a restore has replaced is usually deleted, and a walk cannot tell what it has missed.
    pub fn report_if_replaced(&self, report: &mut Report) {
        let inode = |found: io::Result<Metadata>| found.ok().map(|found| Stamp::of(&found).inode);
        let at_its_place = inode(self.host.symlink_metadata().map(Metadata::from_just_metadata));
        if at_its_place.is_none() || at_its_place != inode(self.folder.symlink_metadata(&self.name)) {
            let host = self.host.display();
            report.note_loss(format_args!("{host} was replaced or removed meanwhile, so files may be missing."));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stored {
    Folder,
    Link,
    File(Stamp),
    Database(Stamp),
    /// A database that waits for its pass.
    Postponed,
}

/// The tar stream.
struct Writer<W: Write> {
    tar: tar::Builder<W>,
    budget: Budget,
}

impl<W: Write> Writer<W> {
    /// Stores exactly as many bytes as the header says, with zeros for those that `data` lacks.
    fn append(&mut self, mut header: Header, member: &Path, target: &Path, data: impl Read) -> Result<()> {
        let size = header.size()?;
        self.budget.take_member(size)?;
        // The crate's own setters would tidy a link's target, and refuse some long names that are not UTF-8.
        header.as_old_mut().name = self.name_field(EntryType::GNULongName, member)?;
        header.as_old_mut().linkname = self.name_field(EntryType::GNULongLink, target)?;
        header.set_cksum();
        Ok(self.tar.append(&header, data.chain(io::repeat(0)).take(size))?)
    }

    /// A name that does not fit its field goes ahead as a member of its own, as in GNU tar.
    fn name_field(&mut self, kind: EntryType, name: &Path) -> io::Result<[u8; 100]> {
        let name = name.as_os_str().as_bytes();
        let mut field = [0; 100];
        if name.len() >= field.len() {
            let mut long = header(kind, name.len() as u64 + 1, None);
            long.set_path("@LongLink")?;
            long.set_cksum();
            self.tar.append(&long, name.chain(&[0][..]))?;
        }
        field.iter_mut().zip(name).for_each(|(slot, byte)| *slot = *byte);
        Ok(field)
    }

    fn append_whole(&mut self, member: &Path, mut file: &File, like: Option<&Metadata>) -> Result<()> {
        file.rewind()?;
        let header = header(EntryType::Regular, file.metadata()?.len(), like);
        self.append(header, member, "".as_ref(), BufReader::with_capacity(BUFFER_BYTES, file))
    }
}

/// A header with the mode and time of `like`, or else that of a new private file.
fn header(kind: EntryType, size: u64, like: Option<&Metadata>) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(like.map_or(0o600, |like| like.mode() & 0o777));
    header.set_mtime(like.map_or(chrono::Utc::now().timestamp(), Metadata::mtime).try_into().unwrap_or(0));
    header.set_uid(like.map_or(0, Metadata::uid).into());
    header.set_gid(like.map_or(0, Metadata::gid).into());
    header
}

/// What has been stored, by a keyed hash of the member's name, so that long names take no more memory than short ones.
#[derive(Default)]
struct Index {
    hashers: [RandomState; 2],
    stored: HashMap<[u64; 2], Stored>,
}

impl Index {
    fn key(&self, member: &Path) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(member.as_os_str()))
    }

    fn get(&self, member: &Path) -> Option<Stored> {
        self.stored.get(&self.key(member)).copied()
    }

    fn set(&mut self, member: &Path, stored: Stored) {
        self.stored.insert(self.key(member), stored);
    }

    fn belongs_to_a_database(&self, member: &Path) -> bool {
        let name = member.as_os_str().as_bytes();
        let database = [WAL, JOURNAL, WAL_INDEX].iter().find_map(|suffix| name.strip_suffix(suffix.as_bytes()));
        let stored = database.and_then(|name| self.get(OsStr::from_bytes(name).as_ref()));
        matches!(stored, Some(Stored::Database(_) | Stored::Postponed))
    }
}

pub struct Packer<W: Write> {
    writer: Writer<W>,
    index: Index,
    /// For a file with several names, the member that has its contents.
    originals: HashMap<Stamp, PathBuf>,
    sqlite: Copier,
    /// The inode of the archive itself, which may lie in one of the folders.
    output: (u64, u64),
    /// The inodes whose contents have been stored.
    inodes: HashSet<(u64, u64)>,
    /// How many more bytes may be stored that take no room on the disk: holes, and contents that were stored before.
    /// Without this limit, a small site could make a boundless archive.
    padding: u64,
    pub report: Report,
}

impl<W: Write> Packer<W> {
    pub fn new(output: W, inode: (u64, u64), budget: Budget, padding: u64, sqlite: Copier) -> Self {
        Self {
            writer: Writer { tar: tar::Builder::new(output), budget },
            index: Index::default(),
            originals: HashMap::new(),
            sqlite,
            output: inode,
            inodes: HashSet::new(),
            padding,
            report: Report::default(),
        }
    }

    pub fn bytes_left(&self) -> u64 {
        self.writer.budget.bytes
    }

    pub fn add_bytes(&mut self, member: &str, bytes: &[u8]) -> Result<()> {
        self.writer.append(header(EntryType::Regular, bytes.len() as u64, None), member.as_ref(), "".as_ref(), bytes)
    }

    pub fn add_file(&mut self, member: &str, file: &File) -> Result<()> {
        self.writer.append_whole(member.as_ref(), file, None)
    }

    pub fn add_trees(&mut self, trees: &[Tree], pass: Pass) -> Result<()> {
        trees.iter().try_for_each(|tree| self.visit(tree, pass, &tree.folder, &tree.name, &tree.member))
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.writer.tar.into_inner()?.flush()?)
    }

    /// Turns an error that the tenant may have caused into `None`.
    fn tolerate<T>(&mut self, member: &Path, result: io::Result<T>) -> Result<Option<T>> {
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        match Errno::from_io_error(&error) {
            // It has been removed, or replaced by something of another kind.
            Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::INVAL | Errno::NXIO | Errno::STALE) => {}
            Some(Errno::ACCESS) if member.ends_with("lost+found") => {}
            Some(Errno::ACCESS | Errno::PERM | Errno::AGAIN) => {
                self.report.note_loss(format_args!("{} is left out: {error}.", member.display()));
            }
            _ => return Err(error).with_context(|| format!("cannot read {member:?}")),
        }
        Ok(None)
    }

    fn visit(&mut self, tree: &Tree, pass: Pass, folder: &Dir, name: &OsStr, member: &Path) -> Result<()> {
        interrupt::check()?;
        if tree.hidden.contains(member) {
            self.report.note(format_args!("{} is left out, as the server's own or a secret.", member.display()));
            return Ok(());
        }
        // A database's companions have longer names, and must fit too.
        if !is_within_name_limits(with_suffix(member.as_os_str(), JOURNAL).as_ref()) {
            self.report.note_loss(format_args!("What is nested too deeply in {} is left out.", tree.member.display()));
            return Ok(());
        }
        let Some(found) = self.tolerate(member, folder.symlink_metadata(name))? else { return Ok(()) };
        match self.index.get(member) {
            None | Some(Stored::Folder) if found.is_dir() => self.add_folder(tree, pass, folder, name, member)?,
            None if found.is_symlink() => {
                if let Some(target) = self.tolerate(member, folder.read_link_contents(name))? {
                    self.writer.append(header(EntryType::Symlink, 0, Some(&found)), member, &target, io::empty())?;
                    self.index.set(member, Stored::Link);
                }
            }
            None if !found.is_file() => {
                self.report.note(format_args!("{} is left out, as a FIFO, socket or device.", member.display()));
            }
            _ if !found.is_file() || self.index.belongs_to_a_database(member) => {}
            None | Some(Stored::Postponed) => self.add_regular(tree, pass, folder, name, member)?,
            Some(Stored::File(stamp)) if pass == Pass::Changes && stamp != Stamp::of(&found) => {
                self.add_regular(tree, pass, folder, name, member)?;
            }
            // A name keeps the kind that it was first stored with.
            Some(_) => {}
        }
        Ok(())
    }

    fn add_folder(&mut self, tree: &Tree, pass: Pass, parent: &Dir, name: &OsStr, member: &Path) -> Result<()> {
        let list = |folder: Dir| {
            let names: io::Result<Vec<_>> = folder.entries()?.map(|entry| Ok(entry?.file_name())).collect();
            Ok((names?, folder.dir_metadata()?, folder))
        };
        let listed = parent.open_dir_nofollow(name).and_then(list);
        let Some((mut names, metadata, folder)) = self.tolerate(member, listed)? else { return Ok(()) };
        if self.index.get(member).is_none() {
            self.writer.append(header(EntryType::Directory, 0, Some(&metadata)), member, "".as_ref(), io::empty())?;
            self.index.set(member, Stored::Folder);
        }
        // This also puts a database before its companions.
        names.sort();
        names.iter().try_for_each(|name| self.visit(tree, pass, &folder, name, &member.join(name)))
    }

    fn add_regular(&mut self, tree: &Tree, pass: Pass, folder: &Dir, name: &OsStr, member: &Path) -> Result<()> {
        let Some((file, metadata)) = self.tolerate(member, open_regular(folder, name))?.flatten() else {
            return Ok(());
        };
        let stamp = Stamp::of(&metadata);
        let is_database = sqlite::is_database(&file);
        if stamp.inode == self.output {
            return Ok(());
        }
        if is_database && pass == Pass::Files {
            self.index.set(member, Stored::Postponed);
            return Ok(());
        }
        let stored = if is_database { Stored::Database(stamp) } else { Stored::File(stamp) };
        let has = |suffix| folder.symlink_metadata(with_suffix(name, suffix)).is_ok();
        let can_share = metadata.nlink() > 1 && !(is_database && (has(WAL) || has(JOURNAL)));
        let is_usable = |first: &&PathBuf| first.starts_with(&tree.member) && self.index.get(first) == Some(stored);
        if let Some(first) = self.originals.get(&stamp).filter(|_| can_share).filter(is_usable) {
            self.writer.append(header(EntryType::Link, 0, Some(&metadata)), member, first, io::empty())?;
        } else if !self.take_padding(&file, &metadata) || is_database && !self.take_padding_beside(folder, name) {
            let reason = "the site has too many holes in files, or too many names for files that change";
            self.report.note_loss(format_args!("{} is left out: {reason}.", member.display()));
            return Ok(());
        } else {
            if is_database {
                self.add_database(folder, name, member, &file, &metadata)?;
            } else {
                self.add_contents(pass, member, &file, &metadata)?;
            }
            self.originals.extend(can_share.then(|| (stamp, member.to_owned())));
        }
        self.index.set(member, stored);
        Ok(())
    }

    fn take_padding(&mut self, file: &File, metadata: &Metadata) -> bool {
        let holes = metadata.len().saturating_sub(metadata.blocks().saturating_mul(512));
        // A file system that compresses also reports few blocks, so it is asked for a hole as well.
        let is_whole = || rustix::fs::seek(file, SeekFrom::Hole(0)).is_ok_and(|first| first >= metadata.len());
        let padding = match self.inodes.insert(Stamp::of(metadata).inode) {
            false => metadata.len(),
            true if holes == 0 || is_whole() => 0,
            true => holes,
        };
        self.padding.checked_sub(padding).map(|rest| self.padding = rest).is_some()
    }

    fn take_padding_beside(&mut self, folder: &Dir, database: &OsStr) -> bool {
        let open = |suffix| open_regular(folder, &with_suffix(database, suffix)).ok().flatten();
        [WAL, JOURNAL].into_iter().filter_map(open).all(|(file, metadata)| self.take_padding(&file, &metadata))
    }

    fn add_contents(&mut self, pass: Pass, member: &Path, mut file: &File, metadata: &Metadata) -> Result<()> {
        let mut before = Stamp::of(metadata);
        let mut attempts = 0;
        while before.length <= SMALL_FILE_BYTES {
            let mut bytes = Vec::with_capacity(before.length.try_into()?);
            file.rewind()?;
            file.take(before.length).read_to_end(&mut bytes).with_context(|| format!("cannot read {member:?}"))?;
            let after = Stamp::of(&Metadata::from_file(file)?);
            attempts += 1;
            if after == before || after.length > SMALL_FILE_BYTES || attempts == READ_ATTEMPTS {
                let header = header(EntryType::Regular, bytes.len() as u64, Some(metadata));
                return self.writer.append(header, member, "".as_ref(), &bytes[..]);
            }
            before = after;
        }
        // What has been appended since it was opened is left out, or a growing file would never end.
        let length = metadata.len();
        file.rewind()?;
        let mut contents = BufReader::with_capacity(BUFFER_BYTES, file).take(length);
        self.writer.append(header(EntryType::Regular, length, Some(metadata)), member, "".as_ref(), &mut contents)?;
        if contents.limit() > 0 && pass == Pass::Changes {
            self.report.note(format_args!("{} shrank while it was read, and ends in zeros.", member.display()));
        }
        Ok(())
    }

    fn add_database(&mut self, folder: &Dir, name: &OsStr, member: &Path, file: &File, like: &Metadata) -> Result<()> {
        let is_consistent = self.sqlite.copy(folder, name, file, self.writer.budget.bytes.saturating_add(1));
        if !is_consistent.with_context(|| format!("cannot copy the database {member:?} to a temporary file"))? {
            let database = member.display();
            self.report.note_loss(format_args!("{database} stayed locked and kept changing, so it may be damaged."));
        }
        self.writer.append_whole(member, &self.sqlite.database, Some(like))?;
        for (suffix, copy) in [(WAL, &self.sqlite.wal), (JOURNAL, &self.sqlite.journal)] {
            let companion = PathBuf::from(with_suffix(member.as_os_str(), suffix));
            let is_needed = match self.index.get(&companion) {
                None => copy.metadata()?.len() > 0,
                // One that was stored while the database was still empty must not be applied to this copy.
                Some(earlier) => matches!(earlier, Stored::File(_)),
            };
            if is_needed {
                self.writer.append_whole(&companion, copy, Some(like))?;
                self.index.set(&companion, Stored::File(Stamp::of(&Metadata::from_file(copy)?)));
            }
        }
        Ok(())
    }
}
