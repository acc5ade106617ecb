//! A tenant's image on disk: the parts of its memory, then a [`Header`], the header's length, and a checksum of it all.

use crate::capability::descriptors::KeptDescriptor;
use crate::capability::sources::Sources;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder, File, FileTimes, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;
use tempfile::NamedTempFile;

/// More than the longest paths of the most sources and descriptors.
const MAX_HEADER_BYTES: u32 = 256 << 20;

/// The subfolder for those that are being written. No tenant has such a name.
const UNFINISHED: &str = ".unfinished";

#[derive(Deserialize, Serialize)]
pub struct Header {
    /// A hash of the guest and of the tenant's settings.
    pub key: [u8; 32],
    /// In seconds since 1970.
    pub begun: i64,
    pub size: usize,
    pub extents: Vec<Range<usize>>,
    pub lasting: Range<usize>,
    pub descriptors: Vec<Option<KeptDescriptor>>,
    pub sources: Sources,
}

/// Tells a file whose checksum has been found right from any other.
#[derive(Clone, Copy, PartialEq)]
pub struct Identity(u64, u64, SystemTime);

impl Identity {
    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self(metadata.ino(), metadata.len(), metadata.modified()?))
    }
}

/// Only the server's user can read the result, since memory holds secrets. It is not synced: a torn one fails its
/// checksum.
pub fn write(folder: &Path, memory: &[u8], header: &Header) -> Result<NamedTempFile> {
    let folder = folder.join(UNFINISHED);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let (mut file, mut checksum) = (NamedTempFile::new_in(folder)?, crc32fast::Hasher::new());
    let encoded = postcard::to_allocvec(header)?;
    let length = u32::try_from(encoded.len())?.to_le_bytes();
    for bytes in header.extents.iter().map(|extent| &memory[extent.clone()]).chain([&encoded[..], &length]) {
        checksum.update(bytes);
        file.write_all(bytes)?;
    }
    file.write_all(&checksum.finalize().to_le_bytes())?;
    // To write over one that is mapped would crash the server.
    file.as_file().set_permissions(Permissions::from_mode(0o400))?;
    Ok(file)
}

/// Reads all of the file, unless it is `sound`.
pub fn read(file: &File, sound: Option<Identity>) -> Result<Header> {
    let identity = Identity::of(file)?;
    let number_at = |from_end: u64| -> Result<(u64, u32)> {
        let (at, mut bytes) = (identity.1.checked_sub(from_end).context("it is cut short")?, [0; 4]);
        file.read_exact_at(&mut bytes, at)?;
        Ok((at, u32::from_le_bytes(bytes)))
    };
    let ((summed, checksum), (header_end, length)) = (number_at(4)?, number_at(8)?);
    ensure!(sound == Some(identity) || checksum_of(file.take(summed))? == checksum, "its checksum is wrong");
    let start = header_end.checked_sub(length.into()).filter(|_| length <= MAX_HEADER_BYTES);
    let (start, mut encoded) = (start.context("it has no header")?, vec![0; length as usize]);
    file.read_exact_at(&mut encoded, start)?;
    // For `trim`. Few systems keep this time themselves.
    let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
    Ok(postcard::from_bytes(&encoded)?)
}

fn checksum_of(file: impl Read) -> io::Result<u32> {
    let (mut reader, mut checksum) = (BufReader::with_capacity(256 << 10, file), crc32fast::Hasher::new());
    while let bytes @ [_, ..] = reader.fill_buf()? {
        let length = bytes.len();
        checksum.update(bytes);
        reader.consume(length);
    }
    Ok(checksum.finalize())
}

/// Removes the images that were loaded longest ago, until the rest fit. One that is in use stays whole for its users.
pub fn trim(folder: &Path, budget: u64) -> io::Result<()> {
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
    let folder = state.join(crate::config::IMAGES_FOLDER);
    let _ = fs::remove_dir_all(folder.join(UNFINISHED));
    let _ = trim(&folder, budget);
}
