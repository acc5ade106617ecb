//! A tenant's image on disk: the parts of its memory, then a [`Header`], the header's length, and a checksum of it all.

use crate::capability::descriptors::KeptDescriptor;
use crate::capability::sources::Sources;
use crate::config;
use crate::network::Resolved;
use crate::tenant::pool::Pool;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder, File, FileTimes};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tempfile::NamedTempFile;

/// The checksum of any bytes that are followed by their own.
const WHOLE: u32 = 0x2144_df1c;

const COPY_BUFFER_BYTES: usize = 256 << 10;

/// More than the longest paths of the most sources and descriptors.
const MAX_HEADER_BYTES: u32 = 256 << 20;

/// The subfolder for those that are being written. No tenant has such a name.
const UNFINISHED: &str = ".unfinished";

#[derive(Deserialize, Serialize)]
pub struct Header {
    /// A hash of the guest and of the tenant's settings. It comes first in every version of this.
    pub key: [u8; 32],
    /// In seconds since 1970.
    pub begun: i64,
    pub size: usize,
    pub common_size: usize,
    pub extents: Vec<Range<usize>>,
    pub lasting: Range<usize>,
    pub descriptors: Vec<Option<KeptDescriptor>>,
    /// Describes each descriptor that a copy cannot have.
    pub lost: Vec<String>,
    pub resolved: Resolved,
    pub sources: Sources,
}

fn folder(tenant: &config::Tenant) -> io::Result<&Path> {
    tenant.files.image.parent().ok_or(io::ErrorKind::NotFound.into())
}

/// Makes it if need be. Only the server's user can read it, since memory holds secrets.
pub fn unfinished_folder(tenant: &config::Tenant) -> io::Result<PathBuf> {
    let folder = folder(tenant)?.join(UNFINISHED);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    Ok(folder)
}

/// Gives the checksum.
pub fn write(mut file: &File, memory: &[u8], header: &Header) -> io::Result<u32> {
    let encoded = postcard::to_allocvec(header).map_err(io::Error::other)?;
    let length = u32::try_from(encoded.len()).map_err(io::Error::other)?.to_le_bytes();
    let mut checksum = crc32fast::Hasher::new();
    for bytes in header.extents.iter().map(|extent| &memory[extent.clone()]).chain([&encoded[..], &length]) {
        checksum.update(bytes);
        file.write_all(bytes)?;
    }
    let checksum = checksum.finalize();
    file.write_all(&checksum.to_le_bytes())?;
    Ok(checksum)
}

/// Puts the image in the tenant's place in the state folder. It is not synced: a torn one fails its checksum.
pub fn store(pool: &Pool, memory: &[u8], header: &Header) -> Result<()> {
    let config = &pool.context.config;
    // A tenant that has gone leaves the place to its successor.
    if pool.shared.image_budget == 0 || pool.closed.is_cancelled() {
        return Ok(());
    }
    let written = NamedTempFile::new_in(unfinished_folder(config)?)?;
    write(written.as_file(), memory, header)?;
    if !pool.closed.is_cancelled() {
        written.persist(&config.files.image)?;
        if pool.closed.is_cancelled() {
            super::remove(config);
        }
    }
    Ok(trim(folder(config)?, pool.shared.image_budget)?)
}

/// Gives the checksum that it ends with, which is that of the very bytes that were copied: the stored file may be
/// changing meanwhile. Otherwise fails with `InvalidData`.
pub fn copy(stored: &File, mut target: &File) -> io::Result<u32> {
    let mut buffer = vec![0; COPY_BUFFER_BYTES];
    let mut checksum = crc32fast::Hasher::new();
    let mut length = 0;
    while let count @ 1.. = stored.read_at(&mut buffer, length)? {
        checksum.update(&buffer[..count]);
        target.write_all(&buffer[..count])?;
        length += count as u64;
    }
    if checksum.finalize() != WHOLE {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong"));
    }
    number_at(target, length.saturating_sub(4))
}

fn number_at(file: &File, offset: u64) -> io::Result<u32> {
    let mut bytes = [0; 4];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(u32::from_le_bytes(bytes))
}

/// That of a file whose checksum is right. None if its key is another.
pub fn read_header(file: &File, key: [u8; 32]) -> Result<Option<Header>> {
    let end = file.metadata()?.len().checked_sub(8).context("it is cut short")?;
    let length = number_at(file, end)?;
    ensure!(length <= MAX_HEADER_BYTES && u64::from(length) <= end, "it has no header");
    let mut encoded = vec![0; length as usize];
    file.read_exact_at(&mut encoded, end - u64::from(length))?;
    Ok(encoded.starts_with(&key).then(|| postcard::from_bytes(&encoded)).transpose()?)
}

/// For `trim`. Few systems keep this time themselves.
pub fn note_use(stored: &File) {
    let _ = stored.set_times(FileTimes::new().set_accessed(SystemTime::now()));
}

/// Removes the images that were loaded longest ago, until the rest fit.
fn trim(folder: &Path, budget: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| entry.metadata().ok().map(|file| (file.accessed().ok(), file.len(), entry));
    let mut images: Vec<_> =
        fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name() != UNFINISHED).filter_map(describe).collect();
    images.sort_by_key(|(accessed, ..)| std::cmp::Reverse(*accessed));
    let mut room = budget;
    for (_, length, entry) in images {
        match room.checked_sub(length) {
            Some(left) => room = left,
            None => drop(fs::remove_file(entry.path())),
        }
    }
    Ok(())
}

/// Removes what a server that was killed has left in its state folder, and what a lower budget has no room for.
pub fn tidy(state: &Path, budget: u64) {
    let folder = state.join(config::IMAGES_FOLDER);
    let _ = fs::remove_dir_all(folder.join(UNFINISHED));
    let _ = trim(&folder, budget);
}
