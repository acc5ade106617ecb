//! Asks the kernel how much of a range of addresses is resident.

use linux_raw_sys::general::{
    PAGE_IS_FILE, PAGE_IS_PFNZERO, PAGE_IS_PRESENT, PAGE_IS_SWAPPED, page_region, pm_scan_arg,
};
use rustix::param::page_size;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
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

/// `_IOWR('f', 16, struct pm_scan_arg)`, of Linux 6.7.
pub const PAGEMAP_SCAN: u32 = 0xc060_6610;

/// The runs of pages that have been written to, and the address up to which it has looked. None on an older kernel.
pub fn written(range: Range<usize>, max_pages: u64) -> Option<(Vec<Range<usize>>, usize)> {
    const MAX_RUNS: usize = 1024;
    let mut runs = Vec::<page_region>::with_capacity(MAX_RUNS);
    let shared = (PAGE_IS_FILE | PAGE_IS_PFNZERO).into();
    let mut scan = pm_scan_arg {
        size: size_of::<pm_scan_arg>() as u64,
        flags: 0,
        start: range.start as u64,
        end: range.end as u64,
        walk_end: 0,
        vec: runs.as_mut_ptr().expose_provenance() as u64,
        vec_len: MAX_RUNS as u64,
        max_pages,
        category_inverted: shared,
        category_mask: shared,
        category_anyof_mask: (PAGE_IS_PRESENT | PAGE_IS_SWAPPED).into(),
        return_mask: 0,
    };
    // SAFETY: the kernel writes `scan`, and as many runs as it returns, for which there is room.
    unsafe {
        let count = libc::ioctl(PAGEMAP.as_ref()?.as_raw_fd(), PAGEMAP_SCAN.into(), &raw mut scan);
        runs.set_len(count.try_into().ok()?);
    }
    let runs = runs.iter().map(|run| Some(run.start.try_into().ok()?..run.end.try_into().ok()?));
    Some((runs.collect::<Option<_>>()?, scan.walk_end.try_into().ok()?))
}
