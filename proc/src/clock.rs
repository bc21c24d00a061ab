//! Clocks. BPF programs and perf events know no time namespaces: their clock is the kernel's own.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::Proc;

/// Bounds the walk up through processes that change meanwhile.
const MOST_GENERATIONS: usize = 64;

/// What the calling thread has used. To read it takes a system call.
pub fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// How far a process's `CLOCK_MONOTONIC` is ahead of the kernel's, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockOffset(pub i64);

impl ClockOffset {
    /// What the process's clock showed at this time of the kernel's.
    pub fn to_process(self, kernel_time: u64) -> u64 {
        kernel_time.saturating_add_signed(self.0)
    }

    /// What the kernel's clock showed at this time of the process's.
    pub fn to_kernel(self, process_time: u64) -> u64 {
        process_time.saturating_add_signed(self.0.saturating_neg())
    }

    fn parse(offsets: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(offsets).ok()?.lines();
        let line = lines.find_map(|line| line.strip_prefix("monotonic"))?;
        let mut numbers = line.split_whitespace().map(str::parse::<i64>);
        let (seconds, nanoseconds) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        let whole = seconds.checked_mul(1_000_000_000)?;
        whole.checked_add(nanoseconds).map(Self)
    }
}

impl Proc {
    /// The offset of its time namespace; none if it has ended, or the kernel has no such namespaces.
    pub fn clock_offset(self) -> ClockOffset {
        let Ok(namespace) = self.link("ns/time") else {
            return ClockOffset::default();
        };
        // A process shows the offsets of its future children, which may be other than its own.
        let gives_it = |process: &Self| {
            let of_children = process.link("ns/time_for_children");
            of_children.is_ok_and(|given| given == namespace)
        };
        let lineage = std::iter::successors(Some(self), |process| process.parent());
        let giver = lineage.take(MOST_GENERATIONS).find(gives_it);
        let offsets = giver.and_then(|giver| giver.read("timens_offsets").ok());
        ClockOffset::parse(&offsets.unwrap_or_default()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nanoseconds_count_upwards_from_negative_seconds() {
        let text = b"monotonic          -2 500000000\nboottime            7         0\n";
        let offset = ClockOffset::parse(text).unwrap();
        assert_eq!(offset.to_process(2_000_000_000), 500_000_000);
        assert_eq!(offset.to_kernel(500_000_000), 2_000_000_000);
    }
}
