//! Threads that leave the CPU inside async code.
//!
//! **Strategy.** Each such departure is a sample, and is joined as any other. How long it lasts is
//! told later. Threads that no departure tells of are sampled from outside while they are away.
//!
//! **Gaps.** Nothing is seen of a process before its ring or its runtime is found, but for the
//! absences that still last by then.

use std::time::{Duration, Instant};

use super::{Capture, SHORTEST_PAUSE};
use crate::cli::Stacks;
use crate::console;

/// A look visits every thread of the machine.
const TIME_BETWEEN_LOOKS: Duration = Duration::from_millis(50);
/// An absence may be too young for the first look after it was skipped.
const LOOKS_AFTER_A_SKIP: u8 = 2;

/// When to look for threads that are off the CPU.
#[derive(Default)]
pub struct Lookout {
    last: Option<Instant>,
    looks_due: u8,
    /// The sampler's count of departures that it did not tell of.
    unwalked: u64,
    /// A look has failed, or the recording has ended.
    is_closed: bool,
}

impl Capture {
    /// Tells the sampler of async code. That cannot wait for a sample: there may never be one.
    pub(super) fn find_async_code(&mut self) {
        if !self.rings.mode.has_waits() {
            return;
        }
        for process in self.processes.values_mut().filter(|it| !it.gone) {
            let (pid, shared) = (process.pid, &mut self.shared);
            let is_managed = self.dotnet.follows(pid);
            if !is_managed && self.stacks == Stacks::Logical && process.has_its_id(shared) {
                process.ring.look(pid, &mut self.rings);
            }
            let has_async_code = is_managed || process.ring.found().is_some();
            let is_news = shared.sampler.set_managed(pid, is_managed)
                | (has_async_code && shared.sampler.lacks_async_code(pid));
            if is_news || has_async_code && process.changed {
                process.publish(shared);
            }
            if is_news {
                self.lookout.last = None;
                self.lookout.looks_due = LOOKS_AFTER_A_SKIP;
                self.pause = SHORTEST_PAUSE;
            }
        }
    }

    /// Looks if there is cause to. The samples come with the next events.
    pub(super) fn look_for_sleepers(&mut self) {
        let (lookout, sampler) = (&mut self.lookout, &mut self.shared.sampler);
        let is_early = (lookout.last).is_some_and(|last| last.elapsed() < TIME_BETWEEN_LOOKS);
        if !self.rings.mode.has_waits() || lookout.is_closed || is_early {
            return;
        }
        let unwalked = sampler.counters().absences_unwalked;
        if std::mem::replace(&mut lookout.unwalked, unwalked) != unwalked {
            lookout.looks_due = LOOKS_AFTER_A_SKIP;
        }
        let again = self.absences.take_unsatisfied();
        if lookout.looks_due == 0 && again.is_empty() {
            return;
        }
        lookout.looks_due = lookout.looks_due.saturating_sub(1);
        match sampler.sample_sleepers(|absence| again.contains(&absence)) {
            Ok(missed) => self.stats.waits.lose("switch_not_walked", missed),
            Err(error) => {
                lookout.is_closed = true;
                console::warn(format_args!(
                    "threads that are blocked already will be missing: {error}"
                ));
            }
        }
        lookout.last = Some(Instant::now());
    }

    /// Call once the targets are published. What is blocked by then counts from now on.
    pub(super) fn take_first_look(&mut self) {
        self.lookout.looks_due = 1;
        self.look_for_sleepers();
    }

    /// Call before the sampler stops.
    pub(super) fn take_last_look(&mut self) {
        self.lookout.last = None;
        self.look_for_sleepers();
        self.lookout.is_closed = true;
    }

    /// Call after the last drain, and before the runtimes go, whose places the stacks have.
    pub(super) fn end_absences(&mut self, stop: u64) {
        let stacks = (self.absences).stop(stop, |absence| self.shared.sampler.lasts(absence));
        self.pass_on_absences(stacks);
    }

    /// Call last in a tick. While a task is blocked, the library that has spawned it can be unloaded,
    /// and the session with its runtime can end.
    pub(super) fn keep_names_in_use(&mut self) {
        let is_early = |message: &mut _| self.absences.must_precede(message);
        (self.postponed).extend(self.shared.outbox.extract_if(.., is_early));
    }
}
