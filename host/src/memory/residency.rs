//! Asks the kernel how much memory a range of addresses takes.

use crate::limits::meter::thread_faults;
use linux_raw_sys::general::{
    PAGE_IS_FILE, PAGE_IS_PFNZERO, PAGE_IS_PRESENT, PAGE_IS_SWAPPED, page_region, pm_scan_arg,
};
use memmap2::MmapMut;
use rustix::param::page_size;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::with_exposed_provenance_mut;
use std::sync::LazyLock;

/// The process's page map. It must be opened early, because a process that has given up root can no longer open it.
pub static PAGEMAP: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/pagemap").ok());

/// Turns transparent huge pages off, and says whether that has worked. One would make 2 MiB of a stack resident at its
/// first touch, and the kernel makes them in the background, without a page fault.
pub static HUGE_PAGES_ARE_OFF: LazyLock<bool> =
    LazyLock::new(|| rustix::thread::disable_transparent_huge_pages(true).is_ok());

fn pages(range: &Range<usize>) -> Range<usize> {
    range.start / page_size()..range.end.div_ceil(page_size())
}

/// Whether the kernel reports which pages are resident, and counts page faults. gVisor does neither.
pub(super) static IS_REPORTED: LazyLock<bool> = LazyLock::new(|| {
    let Ok(mut probe) = MmapMut::map_anon(2 * page_size()) else { return false };
    let faults = thread_faults();
    std::hint::black_box(&mut probe[..])[0] = 1;
    let start = std::hint::black_box(probe.as_ptr()).expose_provenance();
    thread_faults() > faults && private(start..start + probe.len(), Backing::Anonymous) == page_size()
});

/// Whether a range may have a file mapped in it. A scan for a file's pages takes several times as long.
#[derive(Clone, Copy)]
pub enum Backing {
    Anonymous,
    File,
}

/// The bytes of the pages that are this process's own, in memory or swapped out. A page of a mapped file is shared, and
/// counts once it has been written to.
pub fn private(range: Range<usize>, backing: Backing) -> usize {
    let whole_pages = pages(&range).start * page_size()..pages(&range).end * page_size();
    by_scan(whole_pages, backing).or_else(|| by_page_map(&range)).unwrap_or_else(|| by_mincore(&range))
}

/// Uses the `PAGEMAP_SCAN` ioctl. It is the quickest method, since the kernel skips ranges that have no page tables.
fn by_scan(mut rest: Range<usize>, backing: Backing) -> Option<usize> {
    let mut bytes = 0;
    loop {
        let (runs, _) = written(rest.clone(), backing, 0)?;
        bytes += runs.iter().map(Range::len).sum::<usize>();
        match runs.last() {
            Some(last) if runs.len() == MAX_RUNS && last.end < rest.end => rest.start = last.end,
            _ => return Some(bytes),
        }
    }
}

fn by_page_map(range: &Range<usize>) -> Option<usize> {
    const PRESENT: u64 = 1 << 63;
    const SWAPPED: u64 = 1 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    let map = PAGEMAP.as_ref()?;
    let mut entries = vec![[0; 8]; pages(range).len()];
    map.read_exact_at(entries.as_flattened_mut(), pages(range).start as u64 * 8).ok()?;
    let is_private = |entry: &u64| entry & (PRESENT | SWAPPED) != 0 && entry & OF_A_FILE == 0;
    Some(entries.into_iter().map(u64::from_ne_bytes).filter(is_private).count() * page_size())
}

/// The fallback for a process that cannot read its page map. It misses swapped pages, and counts a file's cached pages.
fn by_mincore(range: &Range<usize>) -> usize {
    let mut states = vec![0; pages(range).len()];
    let start = with_exposed_provenance_mut(pages(range).start * page_size());
    // SAFETY: `mincore` only writes a byte to `states` for each page of the range, and `states` has that many.
    let failed = unsafe { libc::mincore(start, states.len() * page_size(), states.as_mut_ptr()) } != 0;
    if failed { range.len() } else { states.iter().filter(|state| *state & 1 == 1).count() * page_size() }
}

/// How many runs of pages one scan gives.
const MAX_RUNS: usize = 1024;

/// `_IOWR('f', 16, struct pm_scan_arg)`, of Linux 6.7.
pub const PAGEMAP_SCAN: u32 = 0xc060_6610;

/// Returns the runs of dirty pages in `range`, and the address at which the scan stopped, or `None` before Linux 6.7. A
/// `max_pages` of 0 means no limit.
pub fn written(range: Range<usize>, backing: Backing, max_pages: u64) -> Option<(Vec<Range<usize>>, usize)> {
    let mut runs = Vec::<page_region>::with_capacity(MAX_RUNS);
    let shared = u64::from(match backing {
        Backing::Anonymous => PAGE_IS_PFNZERO,
        Backing::File => PAGE_IS_PFNZERO | PAGE_IS_FILE,
    });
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_asking_counts_the_pages_that_were_written_to() -> std::io::Result<()> {
        // Every other page is written to, which makes more runs than one scan gives.
        let count = 3 * MAX_RUNS + 1;
        let mut memory = MmapMut::map_anon(2 * count * page_size())?;
        memory.advise(memmap2::Advice::NoHugePage)?;
        for pair in memory.chunks_mut(2 * page_size()) {
            pair[0] = 1;
        }
        let start = std::hint::black_box(memory.as_ptr()).expose_provenance();
        let range = start..start + memory.len();
        for backing in [Backing::Anonymous, Backing::File] {
            assert_eq!(private(range.clone(), backing), count * page_size());
        }
        assert_eq!(by_page_map(&range), Some(count * page_size()));
        assert_eq!(by_mincore(&range), count * page_size());
        Ok(())
    }
}
