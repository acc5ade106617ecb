//! The body of a request or of a response.

use crate::limits::quota::Permit;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use std::fs::File;
use std::io::Result;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// How much of a file is read at a time.
pub const PART_BYTES: usize = 64 << 10;

pub enum Body {
    Whole(Bytes),
    /// An error aborts the connection, so that the client cannot mistake a part of the body for the whole.
    Stream(BoxStream<'static, Result<Bytes>>),
}

impl Default for Body {
    fn default() -> Self {
        Self::Whole(Bytes::new())
    }
}

/// Bytes that count against their tenant's quota until their last holder drops them.
pub struct ChargedBytes {
    pub bytes: Vec<u8>,
    pub charge: Permit,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<ChargedBytes> for Bytes {
    fn from(mut charged: ChargedBytes) -> Self {
        charged.bytes.shrink_to_fit();
        Self::from_owner(charged)
    }
}

/// Takes up to `PART_BYTES` off the start of `rest`.
pub fn first_part(rest: &mut Range<u64>) -> Range<u64> {
    let end = rest.end.min(rest.start + PART_BYTES as u64);
    std::mem::replace(&mut rest.start, end)..end
}

pub fn read_range(file: &File, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start).try_into().map_err(std::io::Error::other)?];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}

/// Like [`read_range`], but on the blocking pool, for a caller that must not wait for the disk.
pub async fn spawn_read_range(
    file: Arc<impl AsRef<File> + Send + Sync + 'static>,
    range: Range<u64>,
) -> Result<Vec<u8>> {
    tokio::task::spawn_blocking(move || read_range((*file).as_ref(), range)).await?
}
