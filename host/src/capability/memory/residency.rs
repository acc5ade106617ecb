//! Asks the kernel how much of a range of addresses is resident.

use rustix::param::page_size;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::with_exposed_provenance_mut;
use std::sync::LazyLock;

/// A process that has given up root may no longer open it.
pub static PAGEMAP: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/pagemap").ok());

fn pages(range: &Range<usize>) -> Range<usize> {
    range.start / page_size()..range.end.div_ceil(page_size())
}

/// Pages of a mapped file count too, if anyone has them cached.
pub fn resident(range: Range<usize>) -> usize {
    let mut states = vec![0; pages(&range).len()];
    let start = with_exposed_provenance_mut(pages(&range).start * page_size());
    // SAFETY: `mincore` only writes a byte to `states` for each page of the range, and `states` has that many.
    let failed = unsafe { libc::mincore(start, states.len() * page_size(), states.as_mut_ptr()) } != 0;
    if failed { range.len() } else { states.iter().filter(|state| *state & 1 == 1).count() * page_size() }
}

/// Of a mapped file, only the pages that have been written to and so are no longer shared. This is slower.
pub fn private(range: Range<usize>) -> usize {
    const PRESENT: u64 = 1 << 63;
    const SWAPPED: u64 = 1 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    let mut entries = vec![[0; 8]; pages(&range).len()];
    let read = |map: &File| map.read_exact_at(entries.as_flattened_mut(), pages(&range).start as u64 * 8).ok();
    if PAGEMAP.as_ref().and_then(read).is_none() {
        return resident(range);
    }
    let is_private = |entry: &u64| entry & (PRESENT | SWAPPED) != 0 && entry & OF_A_FILE == 0;
    entries.into_iter().map(u64::from_ne_bytes).filter(is_private).count() * page_size()
}
