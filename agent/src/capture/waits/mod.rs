//! The waits of the tasks that rings tell of, from their records to the outbox.

mod labels;
mod parked;
mod timed;

use std::time::Duration;

use awaitscope_ebpf::{Pid, now};
use awaitscope_stitch::LogicalStack;

pub(super) use self::labels::Labels;
use self::labels::{Joiner, Pending};
pub use self::parked::parked;
pub(super) use self::timed::Timed;
use super::ring_set::Share;
use super::{Capture, SHORTEST_PAUSE};
use crate::cli::Stacks;
use crate::naming::JoinedSample;
use crate::spent::Spent;
use crate::target;

/// Thousands of tasks can wake at once, and their records must fit in a lane.
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

impl Capture {
    /// Call at each tick, after the lanes have been read.
    pub(super) fn pass_on_waits(&mut self) {
        if !self.rings.mode.has_waits() || self.stacks == Stacks::Physical {
            return;
        }
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            let process = self.processes.get_mut(&pid).expect("it was listed");
            // No sample may come to start the search.
            if process.ring.is_due()
                && process.has_its_id(&self.shared)
                && process.ring.look(pid, &mut self.rings)
            {
                process.publish(&mut self.shared);
            }
            if process.ring.is_imminent() {
                process.ring.look_soon();
                self.pause = SHORTEST_PAUSE;
            }
            if process.ring.found().is_some() {
                self.pause = self.pause.min(LONGEST_PAUSE);
                self.take_waits(pid, target::has_exited(pid).then_some(None));
            }
        }
    }

    /// Counts the waits that are still open, as the recording ends.
    pub(super) fn end_waits(&mut self) {
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.take_last_waits(pid, true);
        }
    }

    /// Also the open ones, and none afterwards. After an exec, the memory is another program's.
    pub(super) fn take_last_waits(&mut self, pid: Pid, is_same_program: bool) {
        let is_there = (self.processes.get(&pid)).is_some_and(|it| it.has_its_id(&self.shared));
        self.take_waits(pid, Some((is_there && is_same_program).then_some(pid)));
    }

    /// `last` has the process if that may be read.
    fn take_waits(&mut self, pid: Pid, last: Option<Option<Pid>>) {
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        let Some((rings, Share { allowance, callers })) =
            process.ring.found().map(|set| set.rings_mut())
        else {
            return;
        };
        allowance.is_last = last.is_some();
        let mut joiner = Joiner {
            labels: &mut self.rings.labels,
            allowance,
            callers,
            outbox: &mut self.shared.outbox,
        };
        let mut stacks = Vec::new();
        for ring in rings {
            let Some((timed, file)) = ring.timed(last, joiner.allowance) else {
                continue;
            };
            if timed.is_hurried(file.ring()) && joiner.allowance.may_work() {
                self.pause = SHORTEST_PAUSE;
            }
            if last.is_some() || timed.is_time_to_take() {
                timed.take(file, &mut joiner, &mut stacks);
            }
            if last.is_some() {
                timed.count_losses(file.ring(), &mut self.stats.waits);
                timed.is_over = true;
            }
        }
        joiner.allowance.is_last = false;
        let time = now();
        let placed = |(stack, spent): (LogicalStack<Pending>, Spent)| {
            let stack = stack
                .map(|it| it.or_code(|address| process.place(address, time, &mut self.shared)));
            JoinedSample::suspended(process.label(), time, stack, spent)
        };
        for sample in Vec::from_iter(stacks.into_iter().map(placed)) {
            self.send(sample, "", None);
        }
    }
}
