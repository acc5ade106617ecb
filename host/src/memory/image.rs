//! The memory that an instance starts with: ranges that are backed by files, with zeroes between them.
//!
//! Instances map the ranges copy-on-write, and so share every page that they do not change.

use bytes::Bytes;
use memmap2::Mmap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

/// Parts start and end at multiples of this, which no page size in use exceeds.
pub const WASM_PAGE: usize = 1 << 16;

/// Each extent costs an instance two mappings. Three are enough to skip the unused ends of opcache's two areas.
const MAX_EXTENTS: usize = 3;

/// One file-backed range of an image.
pub struct Part {
    pub address: usize,
    pub file: Arc<File>,
    pub offset: u64,
    /// The file's contents at `offset`.
    pub bytes: Bytes,
}

impl Part {
    /// Maps `file`, which holds the contents of `extents` back to back. Nobody may change the file from now on.
    pub fn all_in(file: File, extents: &[Range<usize>]) -> io::Result<Vec<Self>> {
        // SAFETY: an image's file has no name by which it could be opened, and is not written to again.
        let contents = Bytes::from_owner(unsafe { Mmap::map(&file) }?);
        let file = Arc::new(file);
        let mut parts = Vec::new();
        let mut offset = 0usize;
        for extent in extents {
            let end = offset.checked_add(extent.len()).filter(|end| *end <= contents.len());
            let end = end.ok_or(io::ErrorKind::UnexpectedEof)?;
            let bytes = contents.slice(offset..end);
            parts.push(Self { address: extent.start, file: file.clone(), offset: offset as u64, bytes });
            offset = end;
        }
        Ok(parts)
    }

    pub fn range(&self) -> Range<usize> {
        self.address..self.address + self.bytes.len()
    }
}

pub struct MemoryImage {
    pub size: usize,
    /// Sorted by address, and not overlapping.
    pub parts: Vec<Part>,
}

impl MemoryImage {
    pub fn new(size: usize, parts: Vec<Part>) -> Self {
        Self { size, parts }
    }

    /// Returns the first `length` bytes of the first part.
    pub fn start(&self, length: usize) -> Option<Part> {
        let Part { address, file, offset, bytes } = self.parts.first().filter(|_| length > 0)?;
        Some(Part { address: *address, file: file.clone(), offset: *offset, bytes: bytes.slice(..length) })
    }

    /// Splits `range` at the parts' boundaries. Each piece comes with the image's bytes, or with `None` if it is all
    /// zeroes.
    pub(super) fn pieces(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, Option<&[u8]>)> {
        let mut rest = range;
        std::iter::from_fn(move || {
            let next = self.parts.iter().find(|part| part.range().end > rest.start);
            let inside = next.filter(|part| part.address <= rest.start);
            let end = inside.map(|part| part.range().end).or(next.map(|part| part.address));
            let piece = rest.start..end.unwrap_or(rest.end).min(rest.end);
            rest.start = piece.end;
            let bytes = inside.map(|part| &part.bytes[piece.start - part.address..piece.end - part.address]);
            (!piece.is_empty()).then_some((piece, bytes))
        })
    }
}

pub fn is_zero(bytes: &[u8]) -> bool {
    static ZEROES: [u8; WASM_PAGE] = [0; WASM_PAGE];
    bytes.chunks(WASM_PAGE).all(|chunk| *chunk == ZEROES[..chunk.len()])
}

/// Returns up to `MAX_EXTENTS` ranges that cover every non-zero byte from `start` on, and skip the longest runs of
/// zeroes.
pub fn extents(memory: &[u8], start: usize) -> Vec<Range<usize>> {
    let used: Vec<_> =
        (start..memory.len()).step_by(WASM_PAGE).filter(|at| !is_zero(&memory[*at..][..WASM_PAGE])).collect();
    let Some((first, last)) = used.first().zip(used.last()) else { return Vec::new() };
    let mut gaps: Vec<_> =
        used.windows(2).map(|pair| pair[0] + WASM_PAGE..pair[1]).filter(|gap| !gap.is_empty()).collect();
    gaps.sort_by_key(|gap| std::cmp::Reverse(gap.len()));
    gaps.truncate(MAX_EXTENTS - 1);
    gaps.sort_by_key(|gap| gap.start);
    let starts = [*first].into_iter().chain(gaps.iter().map(|gap| gap.end));
    starts.zip(gaps.iter().map(|gap| gap.start).chain([last + WASM_PAGE])).map(|(start, end)| start..end).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;
    use std::io::Write;

    #[test]
    fn any_range_of_an_image_reads_as_the_memory_that_it_was_made_of() {
        const SIZE: usize = 12 * WASM_PAGE;
        property::check((prop::collection::vec(0..SIZE, 1..6), 0..SIZE, 0..SIZE), |(marks, one, other)| {
            let mut memory = vec![0; SIZE];
            for at in marks {
                memory[at] = 1;
            }
            let extents = extents(&memory, 0);
            prop_assert!(extents.len() <= MAX_EXTENTS);
            let mut file = tempfile::tempfile()?;
            for extent in &extents {
                file.write_all(&memory[extent.clone()])?;
            }
            let image = MemoryImage::new(SIZE, Part::all_in(file, &extents)?);
            let range = one.min(other)..one.max(other);
            let pieces =
                image.pieces(range.clone()).map(|(piece, bytes)| bytes.map_or(vec![0; piece.len()], Vec::from));
            prop_assert!(pieces.collect::<Vec<_>>().concat() == memory[range]);
            Ok(())
        });
    }
}
