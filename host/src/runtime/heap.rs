//! Makes glibc return freed memory to the kernel. Each thread has its own heap, and as tenants come and go, each heap
//! would otherwise stay as large as it has ever been.

#![allow(unsafe_code, reason = "no safe crate has these calls")]

/// Caps the free space that glibc keeps at the top of a heap. By default that grows with the blocks freed, up to 64
/// MiB.
pub fn limit_free_space() {
    // SAFETY: `mallopt` takes no pointer.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        // Setting that also freezes this threshold at 128 KiB, which would give each such buffer a mapping of its own.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}

/// Returns the free pages within each heap to the kernel. It does not shrink the top of a thread's heap.
pub fn trim() {
    // SAFETY: `malloc_trim` takes no pointer, and locks each heap that it works on.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
