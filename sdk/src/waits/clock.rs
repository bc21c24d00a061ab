//! The time for a thread's waits.
//!
//! To read the clock costs half as much as a whole poll of an empty task. So a thread reads it only
//! so often between two of the agent's heartbeats, and then lets time stand still until the next.
//! That makes the heartbeat a sampler: whatever lasts across one gets the time since the one before.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use awaitscope_protocol::layout::Header;
use awaitscope_protocol::{Control, Ring};

use crate::platform;
use crate::thread::LEASE;

const READINGS_PER_BEAT: u32 = 512;
/// Time stands still only while beats come faster than this.
pub const LONGEST_STANDSTILL: u64 = 4_000_000;
/// The agent may stall, so the clock is looked at after this many all the same.
const SKIPS: u32 = 1024;

pub struct Clock {
    last: Cell<u64>,
    skips: Cell<u32>,
    beat: Cell<u64>,
    /// When this thread first saw `beat`.
    beat_seen: Cell<u64>,
    beats_are_fast: Cell<bool>,
    readings: Cell<u32>,
}

impl Clock {
    pub const fn new() -> Self {
        Self {
            last: Cell::new(0),
            skips: Cell::new(0),
            beat: Cell::new(0),
            beat_seen: Cell::new(0),
            beats_are_fast: Cell::new(false),
            readings: Cell::new(0),
        }
    }

    /// Even, which leaves a bit for a flag.
    #[inline(always)]
    pub fn now(&self, ring: Ring<'_>) -> u64 {
        if self.stands_still() && ring.header().heartbeat.load(Relaxed) == self.beat.get() {
            self.skips.set(self.skips.get() - 1);
            return self.last.get();
        }
        self.read(ring)
    }

    /// The time last given.
    pub fn last(&self) -> u64 {
        self.last.get()
    }

    /// Whether the last time given may be up to [`LONGEST_STANDSTILL`] early.
    #[inline(always)]
    pub fn is_behind(&self) -> bool {
        self.readings.get() >= READINGS_PER_BEAT && self.beats_are_fast.get()
    }

    #[inline(always)]
    fn stands_still(&self) -> bool {
        self.skips.get() > 0
    }

    #[inline(never)]
    fn read(&self, ring: Ring<'_>) -> u64 {
        let Header {
            heartbeat,
            hurry,
            control,
            ..
        } = ring.header();
        let (beat, now) = (
            heartbeat.load(Relaxed),
            platform::monotonic_nanoseconds() & !1,
        );
        let mut age = now.saturating_sub(self.beat_seen.get());
        if self.beat.replace(beat) != beat {
            self.beats_are_fast.set(age < LONGEST_STANDSTILL);
            self.beat_seen.set(now);
            self.readings.set(0);
            age = 0;
        } else if age > LEASE.as_nanos() as u64 {
            ring.end_lease(Control(control.load(Relaxed)));
        }
        let is_recent = age < LONGEST_STANDSTILL;
        self.beats_are_fast
            .set(self.beats_are_fast.get() && is_recent);
        if !self.is_behind() {
            self.last.set(now);
        }
        self.readings.set(self.readings.get().saturating_add(1));
        if self.readings.get() == READINGS_PER_BEAT && is_recent {
            hurry.fetch_add(1, Relaxed);
        }
        self.skips.set(if self.is_behind() { SKIPS } else { 0 });
        self.last.get()
    }
}
