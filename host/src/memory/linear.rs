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

/// Up to so many written pages are put right by copying, which spares the next request their faults.
const MAX_COPIED_PAGES: u64 = 4096;

/// Those then count as written for good. So now and then all are dropped, and a large request's go.
const REWINDS_BETWEEN_DROPS: u32 = 256;

/// It is part of its store's data. So whoever borrows it has the guest paused, and no other borrow of the memory.
pub struct Linear {
    base: usize,
    /// How much of the memory is known to be there.
    size: usize,
    image: Arc<MemoryImage>,
    rewinds: u32,
}

impl Linear {
    /// # Safety
    ///
    /// `base` must be the start of a store's memory that has the image's size, and the result must go in that store.
    pub unsafe fn map(base: usize, image: Arc<MemoryImage>) -> Result<Self> {
        for part in &image.parts {
            if part.range().end > image.size {
                return Err(std::io::ErrorKind::InvalidData.into());
            }
            let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
            let place = with_exposed_provenance_mut(base + part.address);
            // SAFETY: the part is inside the memory, and a write to it stays private.
            unsafe { mmap(place, part.bytes.len(), access, flags | MapFlags::NORESERVE, &part.file, part.offset) }?;
        }
        Ok(Self { base, size: image.size, image, rewinds: 0 })
    }

    /// Takes the addresses of a list that Wasmtime has found to be inside the memory.
    pub fn locate(&mut self, list: Range<usize>) -> Range<usize> {
        self.size = self.size.max(list.end - self.base);
        list.start - self.base..list.end - self.base
    }

    pub fn bytes(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.size);
        // SAFETY: the range is inside the memory, which nothing else borrows.
        unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(self.base + range.start), range.len()) }
    }

    /// The pages revert to the image.
    fn drop_pages(&mut self, range: Range<usize>) -> Result<()> {
        let start = with_exposed_provenance_mut(self.base + range.start);
        // SAFETY: all that a guest can address is reserved for this memory, which nothing else borrows.
        Ok(unsafe { madvise(start, range.len(), Advice::LinuxDontNeed) }?)
    }

    /// Zeroes a range, and gives the kernel back what it can of it.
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
            pages.filter(|(_, page)| !is_zero(page)).for_each(|(at, page)| self.bytes(at..at + page.len()).fill(0));
        }
        Ok(())
    }

    /// Makes the memory equal to the image again, but for the range `kept`. It is no longer than `most`.
    pub fn rewind(&mut self, most: usize, kept: Range<usize>) -> Result<()> {
        let image = self.image.clone();
        let lasting = kept.start.next_multiple_of(page_size()).min(image.size);
        let lasting = lasting..(kept.end.min(image.size) / page_size() * page_size()).max(lasting);
        self.rewinds = (self.rewinds + 1) % REWINDS_BETWEEN_DROPS;
        for area in [0..lasting.start, lasting.end..most.next_multiple_of(page_size())] {
            let addresses = self.base + area.start..self.base + area.end;
            let scan =
                (self.rewinds != 0).then(|| residency::written(addresses, Backing::File, MAX_COPIED_PAGES)).flatten();
            let Some((written, scanned_to)) = scan else {
                self.drop_pages(area)?;
                continue;
            };
            for pages in written {
                // A page that the guest has written to is there.
                let pages = self.locate(pages);
                for (piece, bytes) in image.pieces(pages) {
                    match bytes {
                        Some(bytes) => self.bytes(piece).copy_from_slice(bytes),
                        None => self.bytes(piece).fill(0),
                    }
                }
            }
            if scanned_to - self.base < area.end {
                self.drop_pages(scanned_to - self.base..area.end)?;
            }
        }
        Ok(())
    }

    /// A page of the image is shared, and does not count until it is written to.
    pub fn resident_bytes(&self, most: usize) -> usize {
        let count = |(piece, bytes): (Range<usize>, Option<&[u8]>)| {
            let backing = if bytes.is_some() { Backing::File } else { Backing::Anonymous };
            residency::private(self.base + piece.start..self.base + piece.end, backing)
        };
        self.image.pieces(0..most).map(count).sum()
    }
}
