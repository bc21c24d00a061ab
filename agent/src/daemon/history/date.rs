//! Times of day that stay true when the clock is set.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// Whether the time of day has been set, if a steady clock puts it at `expected`.
pub fn has_jumped(of_day: SystemTime, expected: SystemTime) -> bool {
    const JUMP: Duration = Duration::from_secs(1);
    (of_day.duration_since(expected)).unwrap_or_else(|back| back.duration()) > JUMP
}

/// A moment by the time of day, and by a clock that nobody can set.
#[derive(Clone, Copy)]
pub struct Date {
    pub of_day: SystemTime,
    since_boot: Duration,
}

impl Date {
    pub fn now() -> Self {
        Self {
            of_day: SystemTime::now(),
            since_boot: Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default(),
        }
    }

    pub fn since(self, earlier: Self) -> Duration {
        self.since_boot.saturating_sub(earlier.since_boot)
    }

    /// Its time of day by the clock as it goes `now`.
    pub fn as_of(self, now: Self) -> SystemTime {
        let counted_back = now.of_day - now.since(self);
        match has_jumped(self.of_day, counted_back) {
            true => counted_back.max(SystemTime::UNIX_EPOCH),
            false => self.of_day,
        }
    }
}
