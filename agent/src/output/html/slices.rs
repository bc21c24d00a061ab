//! Sums samples by slice of time, so that the page grows with the distinct stacks and not with the samples.

use std::ops::Range;
use std::time::Duration;

use crate::profile::{Activity, Sample};

const MS: u64 = 1_000_000;
const MOST_SLICES: u64 = 400;
/// In a shorter slice the strip would show chance, and not load.
const FEWEST_PERIODS: u64 = 16;
/// The waits of tasks are counted this often, so each sum is of about this much time before it.
const COUNTING: u64 = 250 * MS;

/// A sum of samples. Its time is the number of its slice.
pub type Row = Sample;

/// Times are in nanoseconds.
pub struct Sliced {
    pub slice: u64,
    pub duration: u64,
    pub rows: Vec<Row>,
}

/// `samples` are in order of time.
pub fn cut(samples: &[Sample], duration: Duration, period: Duration) -> Sliced {
    let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
    let duration = nanoseconds(duration).max(samples.last().map_or(0, |sample| sample.time));
    let of_tasks = |it: &Sample| matches!(it.activity, Activity::Waiting | Activity::Runnable);
    let least = (duration.div_ceil(MOST_SLICES))
        .max(nanoseconds(period).saturating_mul(FEWEST_PERIODS))
        .max(u64::from(samples.iter().any(of_tasks)) * COUNTING / 4);
    let mut sliced = Sliced {
        slice: round_up(least),
        duration,
        rows: Vec::new(),
    };
    let mut rows = Vec::new();
    for of_slice in samples.chunk_by(|one, next| sliced.at(one.time) == sliced.at(next.time)) {
        let mut summed = Vec::new();
        for &sample in of_slice {
            sliced.spread(sample, &mut summed);
        }
        add_up(&mut summed);
        rows.append(&mut summed);
    }
    add_up(&mut rows);
    sliced.rows = rows;
    sliced
}

impl Sliced {
    /// A short rest goes to the last slice, or the strip would end in a dip.
    pub fn count(&self) -> u64 {
        (self.duration.saturating_add(self.slice / 2) / self.slice).max(1)
    }

    fn at(&self, time: u64) -> u64 {
        (time / self.slice).min(self.count() - 1)
    }

    /// Divides its weight among the slices that it lasted, and loses none.
    fn spread(&self, sample: Sample, rows: &mut Vec<Row>) {
        let Range { start, end } = match sample.activity {
            Activity::Cpu => sample.time..sample.time,
            Activity::Blocked => sample.time..sample.time.saturating_add(sample.weight),
            _ => sample.time.saturating_sub(COUNTING)..sample.time,
        };
        let (last, mut given) = (self.at(end.saturating_sub(1).max(start)), 0);
        for time in self.at(start)..=last {
            let due = match time == last {
                true => sample.weight,
                false => {
                    let elapsed = u128::from((time + 1) * self.slice - start);
                    (u128::from(sample.weight) * elapsed / u128::from(end - start)) as u64
                }
            };
            let weight = due - std::mem::replace(&mut given, due);
            rows.extend((weight > 0).then_some(Row {
                time,
                weight,
                ..sample
            }));
        }
    }
}

/// To 1, 2 or 5 times a power of ten milliseconds.
fn round_up(least: u64) -> u64 {
    let powers = std::iter::successors(Some(MS), |power| power.checked_mul(10));
    let mut round = powers.flat_map(|power| [1, 2, 5].map(|factor| power.saturating_mul(factor)));
    round.find(|&round| round >= least).unwrap_or(least)
}

fn add_up(rows: &mut Vec<Row>) {
    rows.sort_unstable();
    rows.dedup_by(|next, kept| {
        let weight = kept.weight;
        let is_alike = *kept == Row { weight, ..*next };
        if is_alike {
            kept.weight = weight.saturating_add(next.weight);
        }
        is_alike
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{StackId, ThreadId};

    /// Of milliseconds and weights, in a recording of 30 s.
    fn sliced(activity: Activity, samples: &[(u64, u64)]) -> Vec<(u64, u64)> {
        let samples = Vec::from_iter(samples.iter().map(|&(time, weight)| Sample {
            time: time * MS,
            thread: ThreadId(0),
            activity,
            logical: StackId(1),
            physical: StackId(1),
            weight,
        }));
        let sliced = cut(&samples, Duration::from_secs(30), Duration::from_millis(1));
        assert_eq!(sliced.slice, 100 * MS);
        (sliced.rows.iter().map(|row| (row.time, row.weight))).collect()
    }

    #[test]
    fn samples_are_summed_by_slice_and_one_at_the_very_end_is_in_the_last() {
        let samples = [0, 99, 100, 30_000].map(|time| (time, 1));
        assert_eq!(sliced(Activity::Cpu, &samples), [(0, 2), (1, 1), (299, 1)]);
    }

    #[test]
    fn a_sleep_is_spread_over_its_slices_and_keeps_its_weight_past_the_end() {
        let rows = sliced(Activity::Blocked, &[(70, 150 * MS), (29_850, 400 * MS)]);
        let expected = [(0, 30), (1, 100), (2, 20), (298, 50), (299, 350)];
        assert_eq!(rows, expected.map(|(slice, time)| (slice, time * MS)));
    }

    #[test]
    fn a_sum_of_waits_is_spread_over_the_time_before_it_was_counted() {
        let rows = sliced(Activity::Waiting, &[(0, 7), (500, 1001)]);
        assert_eq!(rows, [(0, 7), (2, 200), (3, 400), (4, 401)]);
    }
}
