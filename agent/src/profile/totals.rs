//! The weight of each stack of each process, in memory that grows with neither samples nor processes.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{ProcessLabel, StackId};

/// Past this many processes, the half with the fewest samples are told apart by name alone.
const MOST_PROCESSES: usize = 1024;

/// What a sample has done to the entries.
pub enum Change {
    None,
    Added,
    Merged,
}

#[derive(Debug, Default)]
pub struct Totals {
    by_stack: IndexMap<(ProcessLabel, StackId), u64, FxBuildHasher>,
    /// Of each PID that `by_stack` has.
    by_pid: FxHashMap<u32, u64>,
}

impl Totals {
    pub fn add(&mut self, key: (ProcessLabel, StackId), weight: u64) -> Change {
        let before = self.len();
        let of_process = self.by_pid.entry(key.0.pid).or_default();
        for total in [of_process, self.by_stack.entry(key).or_default()] {
            *total = total.saturating_add(weight);
        }
        if self.by_pid.len() > MOST_PROCESSES {
            self.merge_light_processes();
            return Change::Merged;
        }
        match self.len() > before {
            true => Change::Added,
            false => Change::None,
        }
    }

    pub fn has(&self, key: &(ProcessLabel, StackId)) -> bool {
        self.by_stack.contains_key(key)
    }

    pub fn len(&self) -> usize {
        self.by_stack.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ProcessLabel, StackId, u64)> {
        (self.by_stack.iter()).map(|((process, stack), &weight)| (process, *stack, weight))
    }

    fn merge_light_processes(&mut self) {
        let mut processes = Vec::from_iter(self.by_pid.drain());
        processes.sort_unstable_by_key(|&(pid, samples)| Reverse((samples, pid)));
        self.by_pid.extend(processes.drain(..MOST_PROCESSES / 2));
        for ((mut process, stack), weight) in std::mem::take(&mut self.by_stack) {
            if !self.by_pid.contains_key(&process.pid) {
                process.pid = ProcessLabel::SEVERAL;
            }
            let total = self.by_stack.entry((process, stack)).or_default();
            *total = total.saturating_add(weight);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_processes_the_heavy_keep_their_pid_and_no_sample_is_lost() {
        let mut totals = Totals::default();
        for pid in (0..5000).chain([4000; 9]).chain(5000..10_000) {
            let name = "job".into();
            totals.add((ProcessLabel::new(pid, name), StackId(1)), 1);
        }
        let counts = totals.iter().map(|(it, _, count)| (it.single_pid(), count));
        let counts = FxHashMap::from_iter(counts);
        assert!(counts.len() <= MOST_PROCESSES + 1 && counts[&Some(4000)] >= 9);
        assert_eq!(counts.values().sum::<u64>(), 10_009);
    }
}
