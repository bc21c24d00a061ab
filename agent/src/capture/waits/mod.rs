//! The waits of the tasks that rings tell of, from their records to the outbox.

mod labels;
mod parked;
mod timed;

use std::time::Duration;

use awaitscope_ebpf::{Pid, now};
use awaitscope_protocol::OffTime;
use awaitscope_stitch::LogicalStack;

pub(super) use self::labels::Labels;
use self::labels::Pending;
pub use self::parked::parked;
pub(super) use self::timed::Timed;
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
                self.take_waits(pid, target::has_exited(pid));
            }
        }
    }

    /// Counts the waits that are still open, as the recording ends.
    pub(super) fn end_waits(&mut self) {
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.take_waits(pid, true);
        }
    }

    /// With `is_last`, also the open ones, and none afterwards.
    pub(super) fn take_waits(&mut self, pid: Pid, is_last: bool) {
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        let reader = is_last.then(|| process.has_its_id(&self.shared).then_some(pid));
        let (labels, mut stacks) = (&mut self.rings.labels, Vec::new());
        for ring in process
            .ring
            .found()
            .into_iter()
            .flat_map(|set| set.rings_mut())
        {
            let Some((timed, ring)) = ring.timed(reader) else {
                continue;
            };
            if timed.is_hurried(ring) {
                self.pause = SHORTEST_PAUSE;
            }
            if is_last || timed.is_time_to_take() {
                for (stack, OffTime { waiting, runnable }) in timed.waits.take_waits() {
                    let (at, cause) = labels.join(stack, ring.chains(), &mut self.shared.outbox);
                    stacks.push((at.clone(), Spent::Waiting(waiting, cause)));
                    stacks.push((at, Spent::Runnable(runnable)));
                }
                for (stack, time) in timed.waits.take_polls() {
                    let at = labels.join_functions(stack, ring.chains(), &mut self.shared.outbox);
                    stacks.push((at, Spent::Poll(time)));
                }
            }
            if is_last {
                timed.count_losses(ring, &mut self.stats.waits);
                timed.is_over = true;
            }
        }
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
