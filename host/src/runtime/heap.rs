//! Makes glibc give back what the host has freed. Each thread has a heap of its own, and as tenants come and go, each
//! heap would otherwise stay as large as it has ever been.

#![allow(unsafe_code, reason = "no safe crate has these calls")]

/// Left alone, glibc keeps more of a heap's free end the larger the blocks that were freed, up to 64 MiB.
pub fn limit_free_ends() {
    // SAFETY: they take no pointer.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        // That stops this threshold from rising too, and each buffer of 128 KiB would get a mapping of its own.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}

/// Gives back the free pages within each heap, but not those at the end of a thread's.
pub fn trim() {
    // SAFETY: it takes no pointer, and locks each heap that it works on.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
