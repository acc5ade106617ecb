//! A read-only FUSE file system that can be made to stop answering. It has one file, `a.txt`.

use crate::support::process::output_of;
use rustix::process::{getegid, geteuid};
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use tempfile::TempDir;

pub const CONTENTS: &str = "from the slow disk";

const ROOT: u64 = 1;
const FILE: u64 = 2;

pub struct StallingDisk {
    folder: TempDir,
    device: Arc<File>,
    /// During a stall, the kernel's requests that have had no response yet.
    pending: Arc<Mutex<Option<Vec<Vec<u8>>>>>,
}

/// The disk stalls until this is dropped. Drop it before the server, which cannot exit while a thread waits for the
/// disk.
pub struct Stall<'a>(&'a StallingDisk);

impl StallingDisk {
    pub fn mount() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let device = File::options().read(true).write(true).open("/dev/fuse").expect("the tests need /dev/fuse");
        let options = format!("fd=0,rootmode=40000,user_id={},group_id={}", geteuid().as_raw(), getegid().as_raw());
        let mut mount = Command::new("mount");
        mount.args(["--internal-only", "--no-canonicalize", "-t", "fuse", "-o", &options, "stalling"]);
        output_of(mount.arg(folder.path()).stdin(device.try_clone().unwrap()));

        let disk = Self { folder, device: Arc::new(device), pending: Arc::default() };
        let device = disk.device.clone();
        let pending = disk.pending.clone();
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 20];
            while let Ok(length) = (&*device).read(&mut buffer) {
                match &mut *pending.lock().unwrap() {
                    Some(requests) => requests.push(buffer[..length].to_vec()),
                    None => respond(&device, &buffer[..length]),
                }
            }
        });
        disk
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn stall(&self) -> Stall<'_> {
        *self.pending.lock().unwrap() = Some(Vec::new());
        Stall(self)
    }
}

impl Drop for StallingDisk {
    fn drop(&mut self) {
        output_of(Command::new("umount").args(["--lazy", "--no-canonicalize"]).arg(self.path()));
    }
}

impl Stall<'_> {
    /// How many threads are waiting for the disk.
    pub fn waiting(&self) -> usize {
        let pending = self.0.pending.lock().unwrap();
        pending
            .iter()
            .flatten()
            .filter(|request| matches!(number::<4>(request, 4), LOOKUP | GETATTR | OPEN | READ))
            .count()
    }
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        for request in self.0.pending.lock().unwrap().take().into_iter().flatten() {
            respond(&self.0.device, &request);
        }
    }
}

// The operations and the layouts are those of <linux/fuse.h>.
const LOOKUP: u64 = 1;
const FORGET: u64 = 2;
const GETATTR: u64 = 3;
const OPEN: u64 = 14;
const READ: u64 = 15;
const RELEASE: u64 = 18;
const FLUSH: u64 = 25;
const INIT: u64 = 26;
const OPENDIR: u64 = 27;
const READDIR: u64 = 28;
const RELEASEDIR: u64 = 29;
const INTERRUPT: u64 = 36;
const BATCH_FORGET: u64 = 42;
const PARALLEL_DIROPS: u32 = 1 << 18;

fn number<const BYTES: usize>(request: &[u8], offset: usize) -> u64 {
    let mut bytes = [0; 8];
    bytes[..BYTES].copy_from_slice(&request[offset..offset + BYTES]);
    u64::from_le_bytes(bytes)
}

/// Encodes a `struct fuse_attr`.
fn attributes(node: u64) -> Vec<u8> {
    let mode = if node == ROOT { libc::S_IFDIR | 0o555 } else { libc::S_IFREG | 0o444 };
    let wide = [node, CONTENTS.len() as u64, 1, 0, 0, 0].map(u64::to_le_bytes);
    let narrow = [0, 0, 0, mode, 1, 0, 0, 0, 4096, 0].map(u32::to_le_bytes);
    [wide.concat(), narrow.concat()].concat()
}

/// Responds to one FUSE request. No response may be cached, so that every file system call arrives here.
fn respond(mut device: &File, request: &[u8]) {
    let reply = match number::<4>(request, 4) {
        FORGET | BATCH_FORGET | INTERRUPT => return,
        INIT => Ok([7, 31, 0, PARALLEL_DIROPS, 0, 4096, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0].map(u32::to_le_bytes).concat()),
        LOOKUP if request[40..] == *b"a.txt\0" => {
            Ok([[FILE, 0, 0, 0, 0].map(u64::to_le_bytes).concat(), attributes(FILE)].concat())
        }
        LOOKUP => Err(libc::ENOENT),
        GETATTR => Ok([vec![0; 16], attributes(number::<8>(request, 16))].concat()),
        OPEN | OPENDIR => Ok(vec![0; 16]),
        READ if number::<8>(request, 48) == 0 => Ok(CONTENTS.into()),
        READ | READDIR | FLUSH | RELEASE | RELEASEDIR => Ok(Vec::new()),
        _ => Err(libc::ENOSYS),
    };
    let error = reply.as_ref().err().map_or(0, |number| -number);
    let body = reply.unwrap_or_default();
    let length = u32::try_from(16 + body.len()).unwrap();
    // The write fails if the request has been interrupted in the meantime.
    let _ = device.write(&[&length.to_le_bytes()[..], &error.to_le_bytes(), &request[8..16], &body].concat());
}
