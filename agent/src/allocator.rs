//! Keeps glibc's allocator from holding on to memory that is free.

/// It keeps freed pages that lie between used ones, so a burst of programs would stay resident.
pub fn give_back_free_memory() {
    // SAFETY: it takes the allocator's own locks, and touches only free memory.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// For a process that runs for months. By default each thread gets a heap that grows to its own peak,
/// and ever larger blocks are cut from those heaps. Call before any thread starts.
pub fn prefer_few_holes() {
    // SAFETY: they only set numbers of the allocator's.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
