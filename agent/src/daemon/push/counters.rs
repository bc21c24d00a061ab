//! What has become of the samples for each store. Each is waiting, sent, or dropped for a reason.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use super::locked;
use crate::daemon::metrics::Scrape;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    SpoolFull,
    MemoryFull,
    Damaged,
    Unauthorized,
    TooLarge,
    Refused,
    /// OTLP does not say which profiles of a request it has refused, so all count.
    PartlyRefused,
    /// They were in memory alone when their store was taken out of the settings.
    Abandoned,
}

const LOSSES: [(Loss, &str); 8] = [
    (Loss::SpoolFull, "spool_full"),
    (Loss::MemoryFull, "memory_full"),
    (Loss::Damaged, "damaged"),
    (Loss::Unauthorized, "unauthorized"),
    (Loss::TooLarge, "too_large"),
    (Loss::Refused, "refused"),
    (Loss::PartlyRefused, "partly_refused"),
    (Loss::Abandoned, "abandoned"),
];

impl Loss {
    pub fn of_status(status: u16) -> Self {
        match status {
            401 | 403 | 407 => Self::Unauthorized,
            413 => Self::TooLarge,
            _ => Self::Refused,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Failure {
    NoAnswer,
    Throttled,
    Unavailable,
    Refused,
    SpoolWrite,
}

const FAILURES: [(Failure, &str); 5] = [
    (Failure::NoAnswer, "no_answer"),
    (Failure::Throttled, "throttled"),
    (Failure::Unavailable, "unavailable"),
    (Failure::Refused, "refused"),
    (Failure::SpoolWrite, "spool_write"),
];

#[derive(Clone, Copy, Default)]
struct Counts {
    waiting: u64,
    sent: u64,
    lost: [u64; LOSSES.len()],
    failures: [u64; FAILURES.len()],
    spool_bytes: u64,
    /// Seconds since 1970.
    last_success: u64,
}

/// Those of one store. They have a lock of their own, so a scrape never waits for a disk.
#[derive(Default)]
pub struct Counters(Mutex<Counts>);

impl Counters {
    pub fn take(&self, samples: u64) {
        add(&mut locked(&self.0).waiting, samples);
    }

    pub fn deliver(&self, samples: u64) {
        let (mut counts, now) = (locked(&self.0), SystemTime::now());
        counts.waiting = counts.waiting.saturating_sub(samples);
        add(&mut counts.sent, samples);
        counts.last_success = now.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs());
    }

    pub fn lose(&self, loss: Loss, samples: u64) {
        let mut counts = locked(&self.0);
        counts.waiting = counts.waiting.saturating_sub(samples);
        add(&mut counts.lost[loss as usize], samples);
    }

    pub fn fail(&self, failure: Failure) {
        locked(&self.0).failures[failure as usize] += 1;
    }

    pub fn set_spool_bytes(&self, bytes: u64) {
        locked(&self.0).spool_bytes = bytes;
    }

    /// What is on the disk is taken anew by whoever opens the spool next.
    pub fn close(&self) {
        let mut counts = locked(&self.0);
        (counts.waiting, counts.spool_bytes) = (0, 0);
    }

    #[cfg(test)]
    pub fn lost(&self, loss: Loss) -> u64 {
        locked(&self.0).lost[loss as usize]
    }
}

/// A file's name can claim any number.
fn add(sum: &mut u64, samples: u64) {
    *sum = sum.saturating_add(samples);
}

/// The counters of each store that the settings have had.
#[derive(Default)]
pub struct Metrics(Mutex<BTreeMap<&'static str, Arc<Counters>>>);

impl Metrics {
    pub(super) fn of(&self, store: &'static str) -> Arc<Counters> {
        Arc::clone(locked(&self.0).entry(store).or_default())
    }

    pub fn write(&self, scrape: &mut Scrape<'_>) {
        let stores = locked(&self.0).clone().into_iter();
        let all =
            Vec::from_iter(stores.map(|(store, it)| (("store", store.to_owned()), *locked(&it.0))));
        let each = |field: fn(&Counts) -> u64| {
            Vec::from_iter(
                all.iter()
                    .map(|(store, it)| (vec![store.clone()], field(it))),
            )
        };
        let (mut lost, mut failures) = (Vec::new(), Vec::new());
        for (store, counts) in &all {
            let labels = |reason: &str| vec![store.clone(), ("reason", reason.into())];
            lost.extend(LOSSES.map(|(it, name)| (labels(name), counts.lost[it as usize])));
            failures
                .extend(FAILURES.map(|(it, name)| (labels(name), counts.failures[it as usize])));
        }
        scrape.counters(
            "push_samples_sent",
            "Samples that a store has taken",
            each(|it| it.sent),
        );
        scrape.counters(
            "push_samples_dropped",
            "Samples that a store will never get",
            lost,
        );
        scrape.counters(
            "push_failures",
            "Requests and writes that have failed",
            failures,
        );
        scrape.gauges(
            "push_samples_waiting",
            "Samples in the spool",
            each(|it| it.waiting),
        );
        scrape.gauges(
            "push_spool_bytes",
            "Size of the spool",
            each(|it| it.spool_bytes),
        );
        let last_success = each(|it| it.last_success);
        scrape.gauges(
            "push_last_success_timestamp_seconds",
            "Since 1970, or 0",
            last_success,
        );
    }
}
