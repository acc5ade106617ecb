//! The ways in which the host reaches into an instance's linear memory.
//!
//! Wasmtime maps that memory for the one instance, never moves or shrinks it, and unmaps it at the end. So the host may
//! map an image over it. Offsets here are the guest's addresses.

use super::image::{MemoryImage, is_zero};
use super::residency::{self, Backing};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap};
use rustix::param::page_size;
use std::io::Result;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;

/// A rewind restores up to this many dirty pages by copying, which saves the next request their page faults.
const MAX_COPIED_PAGES: u64 = 4096;

/// Copied pages stay dirty and resident. So every Nth rewind drops all pages, including those that one large request
/// touched.
const REWINDS_BETWEEN_DROPS: u32 = 256;

/// An instance's linear memory. It lives in the store's data, so whoever borrows it has the guest paused, and holds the
/// only borrow of the memory.
pub struct LinearMemory {
    base: usize,
    /// How many bytes of the memory are known to be accessible.
    size: usize,
    image: Arc<MemoryImage>,
    rewinds: u32,
    dirty: Option<DirtyPages>,
}

/// The pages that the last rewind has restored by copying, and so has left dirty.
struct DirtyPages {
    runs: Vec<Range<usize>>,
    /// The instance's page faults before they were found. No other page can be written to without a new fault.
    faults: Option<u64>,
}

impl LinearMemory {
    /// # Safety
    ///
    /// `base` must be the start of a store's memory that has the image's size, and the result must go in that store.
    pub unsafe fn map(base: usize, image: Arc<MemoryImage>) -> Result<Self> {
        for part in &image.parts {
            if part.range().end > image.size {
                return Err(std::io::ErrorKind::InvalidData.into());
            }
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
            let place = with_exposed_provenance_mut(base + part.address);
            // SAFETY: the part is inside the memory, and a write to it stays private.
            unsafe { mmap(place, part.bytes.len(), access, flags, &part.file, part.offset) }?;
        }
        Ok(Self { base, size: image.size, image, rewinds: 0, dirty: None })
    }

    /// Forgets what it knows by the count of page faults, which is about to start again.
    pub fn with_new_fault_count(self) -> Self {
        Self { dirty: None, ..self }
    }

    /// Converts host addresses to guest addresses. The range must be known to be inside the memory, as a `WasmList` is.
    pub fn locate(&mut self, list: Range<usize>) -> Range<usize> {
        self.size = self.size.max(list.end - self.base);
        list.start - self.base..list.end - self.base
    }

    pub fn bytes(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.size);
        // SAFETY: the range is inside the memory, which nothing else borrows.
        unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(self.base + range.start), range.len()) }
    }

    /// Returns the pages to the kernel, after which they read as the image again.
    fn drop_pages(&mut self, range: Range<usize>) -> Result<()> {
        let start = with_exposed_provenance_mut(self.base + range.start);
        // SAFETY: all that a guest can address is reserved for this memory, which nothing else borrows.
        Ok(unsafe { madvise(start, range.len(), Advice::LinuxDontNeed) }?)
    }

    /// Zeroes a range, and returns as many of its pages as possible to the kernel.
    pub fn discard(&mut self, range: Range<usize>) -> Result<()> {
        let start = range.start.next_multiple_of(page_size()).min(range.end);
        let whole_pages = start..(range.end - range.end % page_size()).max(start);
        self.bytes(range.start..whole_pages.start).fill(0);
        self.bytes(whole_pages.end..range.end).fill(0);
        if whole_pages.is_empty() {
            return Ok(());
        }
        self.drop_pages(whole_pages.clone())?;
        for (piece, bytes) in self.image.clone().pieces(whole_pages) {
            let pages = piece.step_by(page_size()).zip(bytes.unwrap_or_default().chunks(page_size()));
            // A dropped page reads as the image, so it must be zeroed wherever the image is not.
            for (at, page) in pages.filter(|(_, page)| !is_zero(page)) {
                self.bytes(at..at + page.len()).fill(0);
            }
        }
        Ok(())
    }

    /// Resets the memory to the image, except for the range `kept`. `most` is an upper bound on the memory's size, and
    /// `faults` is the instance's exact count of page faults, if the kernel keeps one.
    pub fn rewind(&mut self, most: usize, kept: Range<usize>, faults: Option<u64>) -> Result<()> {
        self.rewinds = (self.rewinds + 1) % REWINDS_BETWEEN_DROPS;
        let runs = match self.dirty.take() {
            Some(dirty) if self.rewinds != 0 && faults.is_some() && dirty.faults == faults => dirty.runs,
            _ => self.find_dirty_pages(most, kept)?,
        };
        let image = self.image.clone();
        for (piece, bytes) in runs.iter().flat_map(|pages| image.pieces(pages.clone())) {
            match bytes {
                Some(bytes) => self.bytes(piece).copy_from_slice(bytes),
                None => self.bytes(piece).fill(0),
            }
        }
        self.dirty = Some(DirtyPages { runs, faults });
        Ok(())
    }

    /// Returns the dirty pages that are worth restoring by a copy, and drops the others.
    fn find_dirty_pages(&mut self, most: usize, kept: Range<usize>) -> Result<Vec<Range<usize>>> {
        let kept_pages = kept.start.next_multiple_of(page_size()).min(self.image.size);
        let kept_pages = kept_pages..(kept.end.min(self.image.size) / page_size() * page_size()).max(kept_pages);
        let mut runs = Vec::new();
        for area in [0..kept_pages.start, kept_pages.end..most.next_multiple_of(page_size())] {
            let addresses = self.base + area.start..self.base + area.end;
            let scan =
                (self.rewinds != 0).then(|| residency::written(addresses, Backing::File, MAX_COPIED_PAGES)).flatten();
            let Some((written, scanned_to)) = scan else {
                self.drop_pages(area)?;
                continue;
            };
            // A page that the guest has written to is inside the memory.
            runs.extend(written.into_iter().map(|pages| self.locate(pages)));
            if scanned_to - self.base < area.end {
                self.drop_pages(scanned_to - self.base..area.end)?;
            }
        }
        Ok(runs)
    }

    /// Returns the private bytes among the first `most`. A page of the image is shared until it is written to.
    pub fn resident_bytes(&self, most: usize) -> usize {
        let count = |(piece, bytes): (Range<usize>, Option<&[u8]>)| {
            let backing = if bytes.is_some() { Backing::File } else { Backing::Anonymous };
            residency::private(self.base + piece.start..self.base + piece.end, backing)
        };
        self.image.pieces(0..most).map(count).sum()
    }
}
