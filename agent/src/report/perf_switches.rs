//! The stays of threads off the CPU, from the context switches in a `perf.data`.
//!
//! As a thread leaves, the kernel writes a sample with its stack, then a record that says whether
//! it was preempted. Another record tells of its return.

use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, ContextSwitchRecord, PerfEventAttr, PerfEventType, SamplingPolicy,
    SoftwareCounterType, TaskWasPreempted,
};
use rustc_hash::FxHashMap;

use super::perf::PerfSample;
use crate::spent::Spent;

/// What `perf record` must be told.
pub const SWITCH_OPTIONS: &str = "-e context-switches/period=1/ --switch-events";

/// Whether `event`, one of `all`, samples each departure of a thread whose return is recorded too.
pub fn samples_departures(event: &PerfEventAttr, all: &[PerfEventAttr]) -> bool {
    let has_returns = |event: &PerfEventAttr| event.flags.contains(AttrFlags::CONTEXT_SWITCH);
    matches!(
        event.type_,
        PerfEventType::Software(SoftwareCounterType::ContextSwitches)
    ) && matches!(event.sampling_policy, SamplingPolicy::Period(every) if every.get() == 1)
        && all.iter().any(has_returns)
}

#[derive(Default)]
pub struct Switches {
    /// By thread, with whether it was preempted.
    away: FxHashMap<u32, (PerfSample, bool)>,
    /// Those that were still away at the end of the file.
    unended: Vec<(PerfSample, bool)>,
    /// The time of the latest record.
    pub time: u64,
    /// Stays whose return may be among the records that perf has lost.
    pub lost: u64,
}

impl Switches {
    pub fn leave(&mut self, mut sample: PerfSample) {
        // They are the scheduler's, and `record` has none either.
        sample.kernel.clear();
        let earlier = self.away.insert(sample.thread, (sample, false));
        self.lost += u64::from(earlier.is_some());
    }

    /// Returns the stay that `switch` ends.
    pub fn follow(&mut self, thread: u32, switch: &ContextSwitchRecord) -> Option<PerfSample> {
        match *switch {
            ContextSwitchRecord::In { .. } => self.away.remove(&thread).map(|it| self.end(it)),
            ContextSwitchRecord::Out { preempted, .. } => {
                self.away.get_mut(&thread)?.1 = preempted == TaskWasPreempted::Yes;
                None
            }
        }
    }

    /// Call when perf has lost records.
    pub fn doubt(&mut self) {
        self.lost += self.away.drain().count() as u64;
    }

    /// Call after the last record, until it has no more.
    pub fn next_unended(&mut self) -> Option<PerfSample> {
        if !self.away.is_empty() {
            self.unended.extend(self.away.drain().map(|(_, stay)| stay));
        }
        self.unended.pop().map(|it| self.end(it))
    }

    fn end(&self, (sample, was_preempted): (PerfSample, bool)) -> PerfSample {
        let length = self.time.saturating_sub(sample.time);
        let spent = match was_preempted {
            true => Spent::Runnable(length),
            false => Spent::Blocked(length),
        };
        PerfSample { spent, ..sample }
    }
}
