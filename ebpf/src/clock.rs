//! The clock of all events.

use std::sync::LazyLock;

use awaitscope_proc::{ClockOffset, Proc};
use rustix::time::{ClockId, clock_gettime};

/// The kernel's own `CLOCK_MONOTONIC` in nanoseconds, whatever time namespace this process is in.
pub fn now() -> u64 {
    static OFFSET: LazyLock<ClockOffset> = LazyLock::new(|| Proc::own().clock_offset());
    let offset = *OFFSET;
    let time = clock_gettime(ClockId::Monotonic);
    offset.to_kernel(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
