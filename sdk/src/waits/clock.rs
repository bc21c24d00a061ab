//! The time for a thread's waits.
//!
//! To read the clock costs half as much as a whole poll of an empty task. So a thread reads it only
//! so often between two of the agent's heartbeats, and then lets time stand still until the next.
//! That makes the heartbeat a sampler: whatever lasts across one gets the time since the one before.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use awaitscope_protocol::layout::Header;
use awaitscope_protocol::{Control, Ring};

use crate::lease::LEASE;
use crate::platform;

const READINGS_PER_PERIOD: u32 = 256;
/// A period ends at a heartbeat, or else when the thread finds it this old.
pub const LONGEST_PERIOD: u64 = 4_000_000;
/// The agent may stall, so the clock is looked at after this many all the same. It is prime, so that
/// the look does not always meet the same step of a poll.
const SKIPS: u32 = 1021;

pub struct Clock {
    last: Cell<u64>,
    skips: Cell<u32>,
    readings: Cell<u32>,
    beat: Cell<u64>,
    /// When this thread first saw `beat`.
    beat_seen: Cell<u64>,
    period_began: Cell<u64>,
}

impl Clock {
    pub const fn new() -> Self {
        Self {
            last: Cell::new(0),
            skips: Cell::new(0),
            readings: Cell::new(0),
            beat: Cell::new(0),
            beat_seen: Cell::new(0),
            period_began: Cell::new(0),
        }
    }

    /// Even, which leaves a bit for a flag.
    #[inline(always)]
    pub fn now(&self, ring: Ring<'_>) -> u64 {
        self.still(ring)
            .unwrap_or_else(|| self.read().unwrap_or(self.last.get()))
    }

    /// The time, if it stands still.
    #[inline(always)]
    pub fn still(&self, ring: Ring<'_>) -> Option<u64> {
        let skips = self.skips.get().checked_sub(1)?;
        (ring.header().heartbeat.load(Relaxed) == self.beat.get()).then(|| {
            self.skips.set(skips);
            self.last.get()
        })
    }

    /// The time last given.
    pub fn last(&self) -> u64 {
        self.last.get()
    }

    /// Whether the time last given may be up to [`LONGEST_PERIOD`] early.
    #[inline(always)]
    pub fn is_behind(&self) -> bool {
        self.readings.get() == READINGS_PER_PERIOD
    }

    #[inline(never)]
    fn read(&self) -> Option<u64> {
        let ring = platform::ring()?;
        let Header {
            heartbeat,
            hurry,
            control,
            ..
        } = ring.header();
        // The clock first: if this thread stalls in between, the agent has not.
        let now = platform::monotonic_nanoseconds() & !1;
        let beat = heartbeat.load(Relaxed);
        let is_new = self.beat.replace(beat) != beat;
        if is_new {
            self.beat_seen.set(now);
        } else if now.saturating_sub(self.beat_seen.get()) > LEASE.as_nanos() as u64 {
            ring.end_lease(Control(control.load(Relaxed)));
        }
        if is_new || now.saturating_sub(self.period_began.get()) >= LONGEST_PERIOD {
            self.period_began.set(now);
            self.readings.set(0);
        }
        if !self.is_behind() {
            self.last.set(now);
            self.readings.set(self.readings.get() + 1);
            if self.is_behind() {
                hurry.fetch_add(1, Relaxed);
            }
        }
        self.skips.set(if self.is_behind() { SKIPS } else { 0 });
        Some(self.last.get())
    }
}
