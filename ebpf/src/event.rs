//! What a drain gives.

use std::ops::Range;

use crate::{AbsenceId, Notice, Sample};

/// Something that happened.
#[derive(Debug)]
pub enum Event {
    /// A sample was taken.
    Sample(Sample),
    /// At this time a thread came back to a CPU. A sample may have told of its absence.
    Returned(AbsenceId, u64),
    /// A process changed.
    Notice(Notice),
    /// Notices from this time until the drain may be missing, so any process may have changed.
    NoticesLost(u64),
    /// At this time the kernel paused one CPU's sampling for a tick, to keep to its rate limit.
    Throttled(u64),
    /// A CPU came online and is sampled from the end of this span. It may have run from its start.
    CpuStarted(Range<u64>),
}

impl Event {
    pub(crate) fn time(&self) -> u64 {
        match *self {
            Self::Sample(Sample { time, .. }) | Self::Notice(Notice { time, .. }) => time,
            Self::Returned(_, time) | Self::NoticesLost(time) | Self::Throttled(time) => time,
            Self::CpuStarted(ref unsampled) => unsampled.start,
        }
    }
}
