//! Keeps the ring's table of tasks, and times their waits while an agent asks for that.
//!
//! **Strategy.** A task's slot says at all times whether and where it waits. Under a lease, each
//! resume ends an interval and records it. Functions with `#[frame]` are branches of their task:
//! an interval is divided among them level by level, and each takes its share when it next runs.
//!
//! **Assumptions.** tokio wakes a `JoinHandle`'s waiter on the thread on which the task ended.
//!
//! **Gaps.** A wait that began before the lease has no wake-up time.

mod chained;
mod clock;
mod label;
mod node;
mod relay;
mod slots;
mod timing;

use std::cell::Cell;

use awaitscope_protocol::TaskId;

pub(crate) use self::chained::ChainedTask;
pub use self::label::AwaitSite;
#[cfg(feature = "c")]
pub(crate) use self::label::cause_label;
pub(crate) use self::node::{Active, Kind, Node};
#[cfg(feature = "c")]
pub(crate) use self::timing::{note_wake, wants_wakes};

/// What each thread keeps for this.
pub(crate) struct ThreadWaits {
    active: Cell<*const Active<'static>>,
    clock: clock::Clock,
    pub free_slots: slots::FreeSlots,
    /// The spawner of the task that has just ended here, and the time of that.
    last_end: Cell<(TaskId, u64)>,
    /// When the wait that has just ended here began, and whether the end of a child was the cause.
    last_wait: Cell<(u64, bool)>,
}

impl ThreadWaits {
    pub const fn new() -> Self {
        Self {
            active: Cell::new(std::ptr::null()),
            clock: clock::Clock::new(),
            free_slots: slots::FreeSlots::new(),
            last_end: Cell::new((TaskId::NONE, 0)),
            last_wait: Cell::new((0, false)),
        }
    }
}

#[cfg_attr(
    not(all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(awaitscope_portable)
    )),
    expect(dead_code, reason = "no ring, so nothing to do at a fork")
)]
/// How many slots have ever been handed out, here or in the parent of a `fork`.
pub(crate) fn slots_used() -> u32 {
    slots::used()
}
