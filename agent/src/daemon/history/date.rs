//! Times of day that stay true when the clock is set.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// The time of day has been set if it is this far from where a steady clock puts it.
pub const JUMP: Duration = Duration::from_secs(1);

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
        let jump = (counted_back.duration_since(self.of_day)).unwrap_or_else(|it| it.duration());
        match jump > JUMP {
            true => counted_back.max(SystemTime::UNIX_EPOCH),
            false => self.of_day,
        }
    }
}
