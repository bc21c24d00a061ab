//! Ends the lease of an agent that has died or stands still.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use awaitscope_protocol::{Control, Ring};

use crate::platform;

/// An agent whose heartbeat stands still this long is taken for dead.
pub const LEASE: Duration = Duration::from_secs(3);
/// A busy thread reads the clock once in this many records or stack walks.
const MOST_CHORES_PER_CHECK: u32 = 64;
/// One that is slower than this from check to check reads it at each.
const SLOW: Duration = Duration::from_millis(50);

/// The last heartbeat that any thread has seen, and since when. A thread may not live for a lease.
static BEAT: AtomicU64 = AtomicU64::new(0);
static BEAT_SEEN: AtomicU64 = AtomicU64::new(0);

/// One thread's.
pub struct LeaseWatch {
    chores_left: Cell<u32>,
    chores_per_check: Cell<u32>,
    last_check: Cell<u64>,
}

impl LeaseWatch {
    pub const fn new() -> Self {
        Self {
            chores_left: Cell::new(0),
            chores_per_check: Cell::new(0),
            last_check: Cell::new(0),
        }
    }

    /// Call for each piece of work that is done for the agent.
    #[inline]
    pub fn note_chore(&self, ring: Ring<'_>, control: Control) {
        match self.chores_left.get().checked_sub(1) {
            Some(left) => self.chores_left.set(left),
            None => self.check(ring, control),
        }
    }

    /// A counter and our own clock, so the agent's time namespace does not matter.
    #[cold]
    fn check(&self, ring: Ring<'_>, control: Control) {
        // The clock first: if this thread stalls in between, the agent has not.
        let now = platform::monotonic_nanoseconds();
        let beat = ring.header().heartbeat.load(Relaxed);
        let since = |time| Duration::from_nanos(now.saturating_sub(time));
        if BEAT.load(Acquire) != beat {
            BEAT_SEEN.fetch_max(now, Relaxed);
            BEAT.store(beat, Release);
        } else if since(BEAT_SEEN.load(Relaxed)) > LEASE {
            ring.end_lease(control);
        }
        let chores = match since(self.last_check.replace(now)) > SLOW {
            true => 1,
            false => (2 * self.chores_per_check.get()).clamp(1, MOST_CHORES_PER_CHECK),
        };
        self.chores_per_check.set(chores);
        self.chores_left.set(chores - 1);
    }
}

/// The child of a `fork` has a new ring, whose heartbeat starts again.
pub fn forget_beat() {
    BEAT.store(0, Relaxed);
}
