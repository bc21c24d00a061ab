//! How long to wait after a failure.

use std::time::{Duration, SystemTime};

use super::protocol::random;

const FIRST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(30);
/// A store whose clock or header is wrong must not end the pushing for good.
const LONGEST_ASKED: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// With jitter, so that a fleet does not come back all at once.
    pub fn next(&mut self, asked: Option<Duration>) -> Duration {
        let share = f64::from(u16::from_ne_bytes(random())) / f64::from(u16::MAX);
        let most = FIRST
            .saturating_mul(1 << self.failures.min(16))
            .min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        let own = most.mul_f64(0.5 + share / 2.0);
        let asked = asked.unwrap_or_default().min(LONGEST_ASKED);
        own.max(asked.mul_f64(1.0 + share / 10.0))
    }
}

/// `Retry-After`, in seconds or as a date. That counts from the answer's `date`, since clocks differ.
pub fn retry_after(value: &str, date: Option<&str>) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let now = date.and_then(|date| httpdate::parse_http_date(date).ok());
    let then = httpdate::parse_http_date(value).ok()?;
    then.duration_since(now.unwrap_or_else(SystemTime::now))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_a_limit_and_differ() {
        let mut backoff = Backoff::default();
        let waits = Vec::from_iter((0..100).map(|_| backoff.next(None).as_millis()));
        for (wait, most) in waits.iter().zip([500, 1000, 2000, 4000, 8000, 16_000]) {
            assert!((most / 2..=most).contains(wait), "{waits:?}");
        }
        assert!(waits[6..].iter().all(|it| (15_000..=30_000).contains(it)));
        assert!(waits[7..].iter().any(|it| *it != waits[6]));
        assert!(backoff.next(Some(Duration::MAX)) < 2 * LONGEST_ASKED);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_by_the_clock_of_the_store() {
        let (now, then) = (
            "Sun, 06 Nov 1994 08:49:30 GMT",
            "Sun, 06 Nov 1994 08:49:37 GMT",
        );
        assert_eq!(retry_after("7", None), Some(Duration::from_secs(7)));
        assert_eq!(retry_after(then, Some(now)), Some(Duration::from_secs(7)));
        for senseless in [then, "-1", "soon", ""] {
            assert_eq!(retry_after(senseless, None), None);
        }
    }
}
