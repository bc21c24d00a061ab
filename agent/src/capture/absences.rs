//! Brings together the stack of a thread's stay off the CPU and its length. Either can come first.

use std::collections::hash_map::Entry;

use awaitscope_ebpf::{Absence, AbsenceId, Counters, LONG_ABSENCE};
use awaitscope_stitch::{Context, Step};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::dotnet::Done;
use crate::jit::Sampled;
use crate::naming::{Message, Place};
use crate::spent::Spent;
use crate::stats::WaitTimes;

/// Tables, types and rings become known meanwhile, and a collection ends.
const MOST_SAMPLES: u8 = 4;
/// An absence that stands for many is passed on in pieces, so that none passes for a long one.
const SHORTEST_PIECE: u64 = 1_000_000;

/// What a join says of an absence, from the least telling on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    /// The walk ended before it could tell.
    Undecided,
    WithoutCallers,
    WithSomeCallers,
    /// The thread is in no async code.
    Idle,
    Whole,
}

impl Verdict {
    fn of(done: &Done, seems_async: bool) -> Self {
        match (done.stack.context, done.stack.truncated) {
            (Context::Joined { .. }, false) => Self::Whole,
            (Context::Joined { .. }, true) => Self::WithSomeCallers,
            (Context::Lost(_), _) => Self::WithoutCallers,
            (Context::None, _) if seems_async => Self::WithoutCallers,
            (Context::None, true) => Self::Undecided,
            (Context::None | Context::Dispatcher, _) => Self::Idle,
        }
    }
}

/// A joined sample of an absence.
pub struct Stack {
    pub done: Done,
    pub jit: Option<Sampled>,
    /// The absence counts as this many of its `spent`.
    pub pieces: u64,
}

struct Open {
    absence: Absence,
    end: Option<u64>,
    samples: u8,
    joins: u8,
    verdict: Verdict,
    stack: Option<Box<Stack>>,
}

#[derive(Default)]
pub struct Absences {
    open: FxHashMap<AbsenceId, Open>,
    unsatisfied: FxHashSet<AbsenceId>,
    /// How many were left out because no walk could tell whether they were in async code.
    undecided: u64,
}

impl Absences {
    /// A sample of `absence` goes to its join.
    pub fn sampled(&mut self, absence: Absence) {
        let open = self.open.entry(absence.id).or_insert(Open {
            absence,
            end: None,
            samples: 0,
            joins: 0,
            verdict: Verdict::Undecided,
            stack: None,
        });
        open.samples += 1;
    }

    /// Takes the result of that join. Returns the stack, if all is known by now and it is to be shown.
    pub fn joined(&mut self, done: Done, jit: Option<Sampled>) -> Option<Stack> {
        let (id, seems_async) = done.absence.map(|it| (it.id, it.seems_async))?;
        let open = self.open.get_mut(&id)?;
        open.joins += 1;
        let verdict = Verdict::of(&done, seems_async);
        if verdict >= open.verdict {
            let is_shown = !matches!(verdict, Verdict::Idle | Verdict::Undecided);
            let pieces = 1;
            open.stack = is_shown.then(|| Box::new(Stack { done, jit, pieces }));
            open.verdict = verdict;
        }
        if open.verdict < Verdict::Idle && open.end.is_none() && open.samples < MOST_SAMPLES {
            self.unsatisfied.insert(id);
        }
        self.close_if_known(id)
    }

    /// The thread ran again at `time`. Returns the same.
    pub fn returned(&mut self, id: AbsenceId, time: u64) -> Option<Stack> {
        self.open.get_mut(&id)?.end = Some(time);
        self.unsatisfied.remove(&id);
        self.close_if_known(id)
    }

    /// Those that last, and of which another sample may give a better stack.
    pub fn take_unsatisfied(&mut self) -> FxHashSet<AbsenceId> {
        std::mem::take(&mut self.unsatisfied)
    }

    /// Ends at `stop` all that still `last`. Returns the stacks that this completes.
    pub fn stop(&mut self, stop: u64, lasts: impl Fn(AbsenceId) -> bool) -> Vec<Stack> {
        let unended = self.open.iter().filter(|(_, open)| open.end.is_none());
        let lasting = Vec::from_iter(unended.map(|(&id, _)| id).filter(|&id| lasts(id)));
        let ended = lasting.into_iter().map(|id| self.returned(id, stop));
        ended.flatten().collect()
    }

    /// Only at the end is one without an end lost.
    pub fn count_losses(&self, counters: &Counters, is_end: bool, waits: &mut WaitTimes) {
        let unended = if is_end {
            self.stacks().count() as u64
        } else {
            0
        };
        waits.lose("switch_not_walked", counters.absences_missed);
        waits.lose("switch_buffer_full", counters.absences_unsent + unended);
        waits.lose("switch_too_many_threads", counters.absences_refused);
        waits.lose("switch_truncated", self.undecided);
    }

    /// Whether `message` would end the names of a place in a stack that waits for its length.
    pub fn must_precede(&self, message: &Message) -> bool {
        match *message {
            Message::ModuleGone(gone) => {
                self.has_place(|place| matches!(place, Place::InFile(id, _) if id == gone))
            }
            Message::RuntimeGone(gone) => {
                self.has_place(|place| matches!(place, Place::Managed(id, _) if id == gone))
            }
            _ => false,
        }
    }

    fn has_place(&self, is_wanted: impl Fn(Place) -> bool) -> bool {
        let stacks = (self.stacks()).flat_map(|it| it.done.physical.iter().chain([&it.done.stack]));
        let mut steps = stacks.flat_map(|stack| &stack.steps);
        steps.any(|step| match *step {
            Step::Call(place) | Step::Waiting(place) | Step::Resumed(place) => is_wanted(place),
            _ => false,
        })
    }

    fn stacks(&self) -> impl Iterator<Item = &Stack> {
        self.open.values().filter_map(|open| open.stack.as_deref())
    }

    fn close_if_known(&mut self, id: AbsenceId) -> Option<Stack> {
        let Entry::Occupied(open) = self.open.entry(id) else {
            return None;
        };
        let end = (open.get().end).filter(|_| open.get().joins == open.get().samples)?;
        let open = open.remove();
        self.undecided += u64::from(open.verdict == Verdict::Undecided);
        let mut stack = *open.stack?;
        let (time, pieces) = weigh(
            end.saturating_sub(open.absence.id.since),
            open.absence.walk,
            open.absence.weight,
        );
        (stack.pieces, stack.done.time) = (pieces, open.absence.id.since);
        stack.done.spent = match open.absence.preempted {
            true => Spent::Runnable(time),
            false => Spent::Blocked(time),
        };
        Some(stack)
    }
}

/// The length of each piece, and their number.
fn weigh(with_walk: u64, walk: u32, weight: u32) -> (u64, u64) {
    let length = with_walk.saturating_sub(walk.into());
    if length >= LONG_ABSENCE {
        return (length, 1);
    }
    let total = length * u64::from(weight);
    let pieces = total.div_ceil(length.max(SHORTEST_PIECE)).max(1);
    (total / pieces, pieces)
}

#[cfg(test)]
mod tests {
    use super::weigh;

    #[test]
    fn only_short_absences_stand_for_others_and_never_look_long() {
        assert_eq!(weigh(0, 0, 1), (0, 1));
        assert_eq!(weigh(5_000, 0, 1), (5_000, 1));
        assert_eq!(weigh(8_000, 3_000, 16), (80_000, 1));
        assert_eq!(weigh(500_000, 0, 16), (1_000_000, 8));
        assert_eq!(weigh(3_000_000, 0, 16), (3_000_000, 16));
        assert_eq!(weigh(30_000_000, 0, 16), (30_000_000, 1));
    }
}
