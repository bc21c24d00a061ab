//! How much memory the state of one runtime may take. It is one value for the whole process, as the
//! limit is that it comes from.
//!
//! Each table that can shed load does so at a part of this. Whoever feeds them sums their `bytes`,
//! which are estimates, and stops once those are over it.

use std::sync::atomic::{AtomicUsize, Ordering};

use awaitscope_proc::memory;

/// The estimates leave out the allocator's slack, and the copy that a growing table makes.
const PARTS: usize = 4;
/// About a million methods, or as many tasks.
const MOST_BYTES: usize = 1 << 30;

static BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);

/// For a process that talks to runtimes. Until this is called there is none, as befits a file.
pub fn impose() {
    BYTES.store(memory::share(PARTS).min(MOST_BYTES), Ordering::Relaxed);
}

/// The allowance.
pub fn bytes() -> usize {
    BYTES.load(Ordering::Relaxed)
}

/// How many items of about `bytes_each` one table may have: `most`, or what fits in a third of the allowance.
#[inline]
pub fn items(most: usize, bytes_each: usize) -> usize {
    most.min(bytes() / (3 * bytes_each)).max(1)
}
