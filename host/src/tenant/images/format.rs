//! The format of an image's file: the extents of its memory, a [`Header`], the header's length, and a CRC-32 of it all.

use crate::descriptor::KeptDescriptor;
use crate::network::Resolved;
use crate::sources::Sources;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The CRC-32 of any bytes that are followed by their own CRC-32.
const CRC_RESIDUE: u32 = 0x2144_df1c;

const COPY_BUFFER_BYTES: usize = 256 << 10;

/// Enough for the most sources and descriptors that an image can have, all with the longest paths.
const MAX_HEADER_BYTES: u32 = 256 << 20;

/// A hash of all that an image depends on, apart from the tenant's files.
pub type CacheKey = [u8; 32];

/// The fields that an [`Image`](crate::runtime::Image) has too are described there.
#[derive(Deserialize, Serialize)]
pub struct Header {
    /// This must stay the first field, so that a file of any other version is recognised before it is decoded.
    pub key: CacheKey,
    /// When the build began, in seconds since 1970.
    pub built_at: i64,
    pub size: usize,
    pub common_size: usize,
    /// The ranges of the memory that the file holds, in order.
    pub extents: Vec<Range<usize>>,
    pub lasting: Range<usize>,
    pub descriptors: Vec<Option<KeptDescriptor>>,
    /// A description of each descriptor that the boot left open, and that the image cannot keep.
    pub lost_descriptors: Vec<String>,
    pub resolved: Resolved,
    /// The files that the image was built from, by which it is found to be stale.
    pub sources: Sources,
}

/// Writes an image, and returns its checksum.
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

/// Copies an image and returns its checksum, or fails with `InvalidData`. It verifies the very bytes that it copies,
/// since the stored file may be changing meanwhile.
pub fn copy_verified(stored: &File, mut target: &File) -> io::Result<u32> {
    let mut buffer = vec![0; COPY_BUFFER_BYTES];
    let mut checksum = crc32fast::Hasher::new();
    let mut length = 0;
    while let count @ 1.. = stored.read_at(&mut buffer, length)? {
        checksum.update(&buffer[..count]);
        target.write_all(&buffer[..count])?;
        length += count as u64;
    }
    if checksum.finalize() != CRC_RESIDUE {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong"));
    }
    read_u32(target, length.saturating_sub(4))
}

/// Reads the header of a file whose checksum has been verified. Returns `None` if the image has another key.
pub fn read_header(file: &File, key: CacheKey) -> Result<Option<Header>> {
    let end = file.metadata()?.len().checked_sub(8).context("it is cut short")?;
    let length = read_u32(file, end)?;
    ensure!(length <= MAX_HEADER_BYTES && u64::from(length) <= end, "it has no header");
    let mut encoded = vec![0; length as usize];
    file.read_exact_at(&mut encoded, end - u64::from(length))?;
    Ok(encoded.starts_with(&key).then(|| postcard::from_bytes(&encoded)).transpose()?)
}

fn read_u32(file: &File, offset: u64) -> io::Result<u32> {
    let mut bytes = [0; 4];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(u32::from_le_bytes(bytes))
}
