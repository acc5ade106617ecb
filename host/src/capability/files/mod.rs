//! The guest's file calls. All tenants run as one Unix user, so their mounts are the only boundary between them.
//!
//! Calls run on the PHP thread, since each takes microseconds and moves little data. Only `sync` uses the blocking
//! pool.

mod locks;

use super::tasks::{CanWait, Tasks, wait};
use crate::config;
use crate::descriptor::{Descriptor, Descriptors, OpenFile, WHOLE_FILE, count, read_buffer, transferable};
use crate::filesystem::disk::Growth;
use crate::filesystem::namespace::Place;
use crate::filesystem::{FileOptions, Listing, Namespace, Node, TemporaryFiles, modes};
use crate::limits::TenantQuotas;
use crate::limits::quota::Permit;
use crate::sources::{Observed, SourceTracker};
use crate::telemetry::TenantLog;
use crate::wit::Error;
use crate::wit::files::{self, LockKind, Metadata, OpenFlags, Origin, Permissions, Space};
use cap_fs_ext::{AccessType, DirExt, SystemTimeSpec};
use cap_primitives::fs::AccessModes;
use cap_std::fs::{MetadataExt, PermissionsExt};
use locks::Locker;
use rustix::fs::SeekFrom;
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};
use tokio::sync::Semaphore;
use wasmtime::component::{Accessor, HasData};

type Result<T, E = Error> = std::result::Result<T, E>;

/// Linux's `PATH_MAX`.
const MAX_PATH: usize = 4096;

const PERMISSION_BITS: u32 = 0o1777;

/// Setuid and setgid. A file with either would run as the server's user for anyone on the host.
const SET_ID_BITS: u32 = 0o6000;

/// A folder always lets its owner list it, or a tenant could hide files from the count of its disk usage.
const OWNER_CAN_LIST: u32 = 0o500;

fn path(bytes: &[u8]) -> Result<&Path> {
    match bytes {
        _ if bytes.len() >= MAX_PATH => Err(Error::NameTooLong),
        [b'/', ..] => Ok(OsStr::from_bytes(bytes).as_ref()),
        _ => Err(Error::Invalid),
    }
}

impl From<Node> for Metadata {
    fn from(node: Node) -> Self {
        let Node::Real(real) = node else { return Self::synthetic(libc::S_IFDIR | 0o555) };
        Self {
            device: real.dev(),
            inode: real.ino(),
            links: real.nlink(),
            size: real.size(),
            blocks: real.blocks(),
            accessed: real.atime(),
            modified: real.mtime(),
            changed: real.ctime(),
            mode: real.mode(),
            user: real.uid(),
            group: real.gid(),
        }
    }
}

impl Metadata {
    /// Metadata for something that has no file on the host.
    fn synthetic(mode: u32) -> Self {
        Self {
            device: 0,
            inode: 0,
            links: 1,
            size: 0,
            blocks: 0,
            accessed: 0,
            modified: 0,
            changed: 0,
            mode,
            user: 0,
            group: 0,
        }
    }
}

/// cap-std cannot set a time before 1970.
fn time(seconds: i64) -> Result<Option<SystemTimeSpec>> {
    let time = u64::try_from(seconds).ok().and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
    Ok(Some(SystemTimeSpec::Absolute(cap_std::time::SystemTime::from_std(time.ok_or(Error::Invalid)?))))
}

pub struct FilesView<'a> {
    pub descriptors: &'a mut Descriptors,
    pub files: &'a Arc<Namespace>,
    pub temporary_files: &'a mut TemporaryFiles,
    pub sources: SourceTracker<'a>,
    pub tasks: &'a mut Tasks,
    pub syncs: &'a Arc<Semaphore>,
    pub config: &'a config::Tenant,
    pub quotas: &'a TenantQuotas,
    pub log: &'a TenantLog,
}

pub struct HasFiles;

impl HasData for HasFiles {
    type Data<'a> = FilesView<'a>;
}

impl CanWait for HasFiles {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.tasks
    }
}

impl FilesView<'_> {
    fn take_open_file(&self) -> Result<Permit> {
        self.quotas.open_files.take_for(1, self.log, "to open a file").ok_or(Error::TooManyDescriptors)
    }

    fn real(&self, number: u32) -> Result<BorrowedFd<'_>> {
        self.descriptors.get(number)?.real()
    }

    fn file(&self, number: u32) -> Result<&OpenFile> {
        match &**self.descriptors.get(number)? {
            Descriptor::File(file) => Ok(file),
            _ => Err(Error::NotSeekable),
        }
    }

    fn change_files<T>(&self, change: impl Fn(&Namespace) -> io::Result<T>) -> Result<T> {
        Ok(self.files.change_with_recount(change)?)
    }

    /// Files that are shared with another user all seem to be PHP's own. WordPress compares owners, and would otherwise
    /// ask for an FTP password before it writes.
    fn describe(&self, node: Node) -> Metadata {
        let mut metadata = Metadata::from(node);
        if self.config.files.inherits_acls {
            metadata.user = rustix::process::geteuid().as_raw();
        }
        metadata
    }

    fn locker(&self) -> Locker<'_> {
        Locker { files: self.files, config: self.config, quotas: self.quotas, log: self.log }
    }

    /// Validates a path that the guest is about to read, and records it as a source of the image.
    fn path_to_read<'a>(&mut self, at: &'a [u8], observed: Observed) -> Result<&'a Path> {
        let checked = path(at)?;
        self.sources.note_read(at, observed);
        Ok(checked)
    }

    /// Validates a path that the guest is about to change, and records the change.
    fn path_to_change<'a>(&mut self, at: &'a [u8]) -> Result<&'a Path> {
        let checked = path(at)?;
        self.sources.note_change(at);
        Ok(checked)
    }
}

impl files::Host for FilesView<'_> {
    fn open(&mut self, at: Vec<u8>, flags: OpenFlags, mode: u32) -> Result<u32> {
        let options = FileOptions {
            read: flags.contains(OpenFlags::READ),
            write: flags.contains(OpenFlags::WRITE),
            append: flags.contains(OpenFlags::APPEND),
            create: flags.contains(OpenFlags::CREATE),
            exclusive: flags.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE),
            truncate: flags.contains(OpenFlags::TRUNCATE),
            follow: !flags.contains(OpenFlags::NO_FOLLOW),
            mode: mode & PERMISSION_BITS,
        };
        if mode & SET_ID_BITS != 0 {
            return Err(Error::NotPermitted);
        }
        path(&at)?;
        self.sources.note_open(&at, &options);
        let file = OpenFile::open(self.files, &at, &options, self.take_open_file()?, self.sources.recording.is_some())?;
        self.descriptors.insert(Descriptor::File(file))
    }

    fn stat(&mut self, at: Vec<u8>, follow: bool) -> Result<Metadata> {
        let at = self.path_to_read(&at, if follow { Observed::Metadata } else { Observed::Presence })?;
        Ok(self.describe(self.files.metadata(at, follow)?))
    }

    fn check_access(&mut self, at: Vec<u8>, wanted: Permissions) -> Result<()> {
        let at = self.path_to_read(&at, Observed::Presence)?;
        let files = self.files;
        if wanted == Permissions::empty() {
            return Ok(files.metadata(at, true).map(drop)?);
        }
        let modes = AccessModes {
            readable: wanted.contains(Permissions::READ),
            writable: wanted.contains(Permissions::WRITE),
            executable: wanted.contains(Permissions::EXECUTE),
        };
        match files.place(&files.resolve(at, true)?) {
            Place::Nowhere => Err(Error::NotFound),
            Place::Beneath { writable: false, .. } | Place::Device { writable: false, .. } | Place::VirtualDir
                if modes.writable =>
            {
                Err(Error::ReadOnly)
            }
            Place::Beneath { dir, path, .. }
                if modes.writable && !modes.executable && files.can_take_over(dir, path) =>
            {
                Ok(())
            }
            Place::Beneath { dir, path, .. } => Ok(dir.access(path, AccessType::Access(modes))?),
            Place::Device { .. } if modes.executable => Err(Error::Access),
            Place::Device { .. } | Place::VirtualDir => Ok(()),
        }
    }

    fn canonicalize(&mut self, at: Vec<u8>) -> Result<Vec<u8>> {
        let at = self.path_to_read(&at, Observed::Presence)?;
        Ok(self.files.find("/".as_ref(), at)?.0.into_os_string().into_vec())
    }

    fn read_link(&mut self, at: Vec<u8>) -> Result<Vec<u8>> {
        let at = self.path_to_read(&at, Observed::Presence)?;
        let files = self.files;
        Ok(files.link_target(&files.resolve(at, false)?)?.into_os_string().into_vec())
    }

    fn disk_space(&mut self, at: Vec<u8>) -> Result<Space> {
        let files = self.files;
        let (resolved, _) = files.find("/".as_ref(), path(&at)?)?;
        // `/` and the other folders above the mounts are on no disk, so they answer for the one that `/tmp` is on.
        let folder_of = |path| if let Place::Beneath { dir, .. } = files.place(path) { Some(dir) } else { None };
        let dir = folder_of(&resolved).or_else(|| folder_of(Path::new("/tmp"))).ok_or(Error::NotSupported)?;
        let disk = rustix::fs::fstatvfs(dir)?;
        let [total, available] = [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        files.disk.count_now_if_cheap(&**files);
        files.disk.refresh(files);
        let (total, left) = files.disk.space().unwrap_or((total, available));
        Ok(Space { total, available: left.min(available) })
    }

    fn make_directory(&mut self, at: Vec<u8>, mode: u32) -> Result<()> {
        if self.files.metadata(path(&at)?, false).is_ok() {
            return Err(Error::Exists);
        }
        let at = self.path_to_change(&at)?;
        let mode = mode & PERMISSION_BITS | OWNER_CAN_LIST;
        self.change_files(|files| {
            files.change_name(at, Growth::NameAndBlock, |dir, name| {
                modes::create_folder(dir, name.as_ref(), files.mode_for_folder(dir, mode))
            })
        })
    }

    fn remove_directory(&mut self, at: Vec<u8>) -> Result<()> {
        let at = self.path_to_change(&at)?;
        Ok(self.files.change_name(at, Growth::Nothing, |dir, name| dir.remove_dir(name))?)
    }

    fn remove_file(&mut self, at: Vec<u8>) -> Result<()> {
        let at = self.path_to_change(&at)?;
        self.files.change_name(at, Growth::Nothing, |dir, name| dir.remove_file(name))?;
        self.temporary_files.forget(at);
        Ok(())
    }

    fn remove_at_exit(&mut self, at: Vec<u8>) -> Result<()> {
        self.temporary_files.add(self.files, path(&at)?)
    }

    fn rename(&mut self, old: Vec<u8>, new: Vec<u8>) -> Result<()> {
        let old = self.path_to_change(&old)?;
        let new = self.path_to_change(&new)?;
        self.change_files(|files| {
            files.change_names(old, new, Growth::Move, |from, old, to, new| from.rename(old, to, new))
        })?;
        self.temporary_files.forget(old);
        Ok(())
    }

    fn hard_link(&mut self, old: Vec<u8>, new: Vec<u8>) -> Result<()> {
        let old = path(&old)?;
        let new = self.path_to_change(&new)?;
        self.change_files(|files| {
            files.change_names(old, new, Growth::Name, |from, old, to, new| from.hard_link(old, to, new))
        })
    }

    fn symbolic_link(&mut self, target: Vec<u8>, link: Vec<u8>) -> Result<()> {
        let target = OsStr::from_bytes(&target);
        let link = self.path_to_change(&link)?;
        self.change_files(|files| {
            files.change_name(link, Growth::NameAndBlock, |dir, name| dir.symlink_contents(target, name))
        })
    }

    fn set_mode(&mut self, at: Vec<u8>, mode: u32) -> Result<()> {
        let with = cap_std::fs::Permissions::from_mode;
        // On a folder, setgid is harmless and common. Names are held still, so that a file cannot take the folder's
        // place between the check and the change.
        Ok(self.files.change(path(&at)?, |dir, name| {
            self.files.disk.with_changes_locked(|| match dir.open_dir(name) {
                Ok(folder) => folder
                    .set_permissions(".", with(self.files.mode_for_folder(&folder, mode & 0o3777 | OWNER_CAN_LIST))),
                Err(_) if mode & SET_ID_BITS != 0 => Err(Errno::PERM.into()),
                Err(error) if error.kind() != io::ErrorKind::NotADirectory => Err(error),
                Err(_) => dir.set_permissions(name, with(self.files.mode_for_file(dir, name, mode & PERMISSION_BITS))),
            })
        })?)
    }

    fn set_times(&mut self, at: Vec<u8>, accessed: i64, modified: i64) -> Result<()> {
        let accessed = time(accessed)?;
        let modified = time(modified)?;
        let at = self.path_to_change(&at)?;
        Ok(self.files.change(at, |dir, name| dir.set_symlink_times(name, accessed, modified))?)
    }

    fn open_directory(&mut self, at: Vec<u8>) -> Result<u32> {
        let at = self.path_to_read(&at, Observed::Contents)?;
        let listing = Listing::open(self.files, at, self.take_open_file()?)?;
        self.descriptors.insert(Descriptor::Directory(listing))
    }

    fn read_directory(&mut self, number: u32) -> Result<Vec<Vec<u8>>> {
        let Descriptor::Directory(listing) = &**self.descriptors.get(number)? else { return Err(Error::NotDirectory) };
        Ok(listing.next_names()?)
    }

    fn stat_open(&mut self, number: u32) -> Result<Metadata> {
        let metadata = match &**self.descriptors.get(number)? {
            Descriptor::Log(_) => return Ok(Metadata::synthetic(libc::S_IFIFO | 0o600)),
            Descriptor::File(open) => open.tracked.file.metadata()?,
            other => File::from(other.real()?.try_clone_to_owned()?).metadata()?,
        };
        Ok(self.describe(Node::Real(cap_std::fs::Metadata::from_just_metadata(metadata))))
    }

    fn seek(&mut self, number: u32, offset: i64, origin: Origin) -> Result<u64> {
        let position = match origin {
            Origin::Start => SeekFrom::Start(offset.try_into().map_err(|_| Error::Invalid)?),
            Origin::Current => SeekFrom::Current(offset),
            Origin::End => SeekFrom::End(offset),
        };
        Ok(rustix::fs::seek(self.real(number)?, position)?)
    }

    fn read_at(&mut self, number: u32, limit: u32, offset: u64) -> Result<Vec<u8>> {
        let mut data = read_buffer(limit);
        rustix::io::pread(self.real(number)?, rustix::buffer::spare_capacity(&mut data), offset)?;
        Ok(data)
    }

    fn write_at(&mut self, number: u32, data: Vec<u8>, offset: u64) -> Result<u32> {
        let file = self.file(number)?;
        self.change_files(|_| file.write(transferable(&data), Some(offset))).map(count)
    }

    fn set_size(&mut self, number: u32, size: u64) -> Result<()> {
        match &**self.descriptors.get(number)? {
            Descriptor::File(open) => {
                self.change_files(|_| open.tracked.resize(|_| Ok(size), || open.tracked.file.set_len(size)))
            }
            other => Ok(rustix::fs::ftruncate(other.real()?, size)?),
        }
    }

    fn try_lock(&mut self, number: u32, kind: LockKind) -> Result<()> {
        match &**self.descriptors.get(number)? {
            Descriptor::File(file) => {
                self.locker().try_lock_file(file, kind).map(|()| file.note_lock(kind, WHOLE_FILE))
            }
            other => locks::try_whole(other.real()?, kind),
        }
    }

    fn try_lock_range(&mut self, number: u32, kind: LockKind, start: u64, length: u64) -> Result<()> {
        let file = self.file(number)?;
        locks::try_range(file, kind, start, length).map(|()| file.note_lock(kind, start..start + length))
    }

    fn is_locked(&mut self, number: u32, offset: u64) -> Result<bool> {
        locks::is_locked(self.file(number)?.as_fd(), offset)
    }
}

impl<T> files::HostWithStore<T> for HasFiles {
    async fn sync(accessor: &Accessor<T, Self>, number: u32) -> wasmtime::Result<Result<()>> {
        let (descriptor, syncs) = accessor.with(|mut access| {
            let view = access.get();
            (view.descriptors.get(number).cloned(), view.syncs.clone())
        });
        wait(accessor, false, async {
            let descriptor = descriptor?;
            let permit = syncs.acquire_owned().await;
            let sync = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                Ok(rustix::fs::fsync(descriptor.real()?)?)
            });
            sync.await.unwrap_or(Err(Error::Io))
        })
        .await
    }
}
