//! What a stack stands for, and how much that weighs in a profile.

use std::time::Duration;

use awaitscope_stitch::{Cause, Polls};

use crate::cli::Mode;
use crate::profile::Activity;

/// Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spent {
    /// One sample of a running thread.
    Cpu,
    /// Suspended, on no thread. It may be the sum of many waits.
    Waiting(u64, Cause),
    /// Ready to run, and not running. It may be the sum of many.
    Runnable(u64),
    /// One sleep of a thread inside async code.
    Blocked(u64),
    /// Runs of a task between two awaits. Their time is in the profile as the other kinds.
    Poll(Polls),
    /// So many tasks that are suspended now.
    Parked(u64, Cause),
}

impl Spent {
    /// As a sample of a profile has it: a count for CPU time, and otherwise nanoseconds.
    pub fn measure(self) -> Option<(Activity, u64)> {
        match self {
            Self::Cpu => Some((Activity::Cpu, 1)),
            Self::Parked(tasks, _) => Some((Activity::Cpu, tasks)),
            Self::Waiting(time, _) => Some((Activity::Waiting, time)),
            Self::Runnable(time) => Some((Activity::Runnable, time)),
            Self::Blocked(time) => Some((Activity::Blocked, time)),
            Self::Poll(_) => None,
        }
    }

    /// The frame that ends its stack.
    pub fn marker(self) -> Option<&'static str> {
        match self {
            Self::Cpu | Self::Poll(_) => None,
            Self::Waiting(_, cause) | Self::Parked(_, cause) => cause.marker(),
            Self::Runnable(_) => Some("[runnable]"),
            Self::Blocked(_) => Some("[blocked]"),
        }
    }
}

/// What a profile's weights are: counts for [`Mode::Cpu`], and otherwise nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scale {
    pub mode: Mode,
    /// The CPU time that one sample stands for.
    pub period: Duration,
}

impl Scale {
    /// What a sample's `weight` is worth in this mode.
    pub fn weight(self, activity: Activity, weight: u64) -> u64 {
        match (activity, self.mode) {
            (Activity::Cpu, Mode::Cpu) => weight,
            (Activity::Cpu, Mode::Wall) => weight.saturating_mul(self.period.as_nanos() as u64),
            (Activity::Cpu, Mode::Wait) | (_, Mode::Cpu) => 0,
            _ => weight,
        }
    }

    /// The time that a weight stands for.
    pub fn nanoseconds(self, weight: u64) -> u64 {
        match self.mode {
            Mode::Cpu => weight.saturating_mul(self.period.as_nanos() as u64),
            Mode::Wait | Mode::Wall => weight,
        }
    }

    /// A weight as text formats give it: samples, or microseconds.
    pub fn shown(self, weight: u64) -> u64 {
        match self.mode {
            Mode::Cpu => weight,
            Mode::Wait | Mode::Wall => weight.saturating_add(500) / 1000,
        }
    }
}
