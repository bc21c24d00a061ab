//! Samples with their times, in bounded memory.

use super::{StackId, ThreadId};
use crate::cli::Stacks;

/// What the time went to. Captures store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    Cpu = 0,
    Waiting = 1,
    Runnable = 2,
    Blocked = 3,
}

impl Activity {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Waiting, Self::Runnable, Self::Blocked];
}

/// Ordered by time first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sample<T = ThreadId> {
    /// In a profile, nanoseconds since its start. A thread's sleep has the time of its beginning.
    /// The waits of tasks are sums, and have the time at which they were counted.
    pub time: u64,
    pub thread: T,
    pub activity: Activity,
    pub logical: StackId,
    /// Empty for a suspended task.
    pub physical: StackId,
    /// A number of samples for [`Activity::Cpu`], and otherwise nanoseconds.
    pub weight: u64,
}

impl<T> Sample<T> {
    pub fn stack(&self, stacks: Stacks) -> StackId {
        match stacks {
            Stacks::Logical => self.logical,
            Stacks::Physical => self.physical,
        }
    }

    pub fn on<U>(self, thread: U) -> Sample<U> {
        Sample {
            time: self.time,
            thread,
            activity: self.activity,
            logical: self.logical,
            physical: self.physical,
            weight: self.weight,
        }
    }
}

/// Past its limit it rounds times down and adds up what is then equal. No weight is lost.
#[derive(Debug)]
pub struct Timeline {
    samples: Vec<Sample>,
    limit: usize,
    /// A sample may have been up to this much later than its time.
    error: u64,
}

impl Timeline {
    pub fn new(limit: usize) -> Self {
        Self {
            samples: Vec::new(),
            limit,
            error: 0,
        }
    }

    pub fn add(&mut self, sample: Sample) {
        if self.samples.len() >= self.limit {
            self.coarsen();
        }
        self.samples.push(sample);
    }

    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    pub fn samples_mut(&mut self) -> &mut [Sample] {
        &mut self.samples
    }

    pub fn error(&self) -> u64 {
        self.error
    }

    fn coarsen(&mut self) {
        const FIRST_STEPS: u64 = 4096;
        const FEWEST_STEPS: u64 = 64;
        let times = self.samples.iter().map(|sample| sample.time);
        let span = times.clone().max().unwrap_or(0) - times.min().unwrap_or(0);
        // Powers of two, so that rounding again adds no error of its own.
        let mut step = (span / FIRST_STEPS).max(self.error).next_power_of_two();
        loop {
            self.error = step - 1;
            (self.samples.iter_mut()).for_each(|sample| sample.time &= !self.error);
            self.samples.sort_unstable();
            self.samples.dedup_by(|next, kept| {
                let is_equal = *kept
                    == Sample {
                        weight: kept.weight,
                        ..*next
                    };
                if is_equal {
                    kept.weight = kept.weight.saturating_add(next.weight);
                }
                is_equal
            });
            if self.samples.len() <= self.limit / 2 {
                return;
            }
            if step >= span / FEWEST_STEPS {
                // The stacks themselves are that many.
                return self.limit *= 2;
            }
            step *= 4;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_timeline_keeps_its_weights_and_roughly_their_times() {
        let mut timeline = Timeline::new(2000);
        for count in 0..100_000 {
            timeline.add(Sample {
                time: count * 1000,
                thread: ThreadId(count as u32 % 3),
                activity: Activity::Cpu,
                logical: StackId(1 + u32::from(count >= 30_000)),
                physical: StackId::EMPTY,
                weight: 1,
            });
        }
        let samples = timeline.samples();
        let first = samples.iter().filter(|it| it.logical == StackId(1));
        assert!(samples.len() <= 2000 && timeline.error() < 100_000_000 / 64);
        assert_eq!(samples.iter().map(|it| it.weight).sum::<u64>(), 100_000);
        assert_eq!(first.clone().map(|it| it.weight).sum::<u64>(), 30_000);
        assert!(first.map(|it| it.time).max() < Some(30_000_000));
    }
}
