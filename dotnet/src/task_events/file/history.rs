//! What each thread ran, and who waited for whom, at any time of a recording.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::origin::{Method, Origin, Roles};
use super::replay::Replay;
use super::{Reason, Streams};
use crate::code::CodeMap;
use crate::nettrace::Item;
use crate::task_events::event::{Operation, What};

/// An index of [`History::tasks`]. After dropped events a task gets a new one.
pub type TaskIndex = usize;

/// A place in the work of a thread.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub time: u64,
    /// Numbers the uninterrupted runs of all threads.
    pub run: u64,
    /// The task that this run is of.
    pub runner: Option<TaskIndex>,
}

#[derive(Debug, Default)]
pub struct Task {
    /// With when it began. `None` if that was before the events.
    pub start: Option<(Operation, Moment)>,
    pub method: Option<Method>,
    /// An address in that method, and a time at which the code was there.
    pub seen_at: Option<(u64, u64)>,
    /// The async method that started it.
    pub creator: Option<Method>,
    pub waits: Vec<Wait>,
    /// The task that it awaits, with the index among that one's `waits`.
    pub awaits: Option<(TaskIndex, usize)>,
}

/// Somebody waits for the task that has this.
#[derive(Debug)]
pub struct Wait {
    /// `None` for a callback or a pooled method.
    pub waiter: Option<TaskIndex>,
    /// While it is a caller.
    pub time: Range<u64>,
    /// The event of its await, if there was one, and the time of that.
    pub told: Option<(Origin, u64)>,
    /// Since when it is at the place of that event.
    pub in_place_from: u64,
}

/// A task runs its code or, once it has ended, its continuations.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub task: TaskIndex,
    pub notifies: bool,
    pub outer: Option<usize>,
}

/// The tasks of one process, for the join with its samples.
#[derive(Default)]
pub struct History {
    pub(super) tasks: Vec<Task>,
    pub(super) scopes: Vec<Scope>,
    /// When each thread's innermost scope changed, and to which.
    pub(super) changes: FxHashMap<u64, Vec<(u64, Option<usize>)>>,
    pub(super) roles: Roles,
    window: Range<u64>,
    /// The parts of it in which no event is missing, in order.
    sound: Vec<Range<u64>>,
    events: u64,
}

struct Event {
    time: u64,
    thread: u64,
    what: What,
    origin: Origin,
}

impl History {
    /// `code` has all events of the process.
    pub fn read(streams: &Streams<'_>, code: &CodeMap) -> Self {
        let mut this = Self::default();
        let (mut events, mut gaps) = (Vec::new(), Vec::new());
        streams.read(|item, what| match (item, what) {
            (Item::Dropped(gap), _) => gaps.push(gap.after..gap.before.max(gap.after)),
            (Item::Event(event), None) => gaps.push(event.time..event.time),
            (Item::Event(event), Some(what)) => {
                let stack = match (what, event.stack) {
                    (What::Runs(_) | What::Notifies(_) | What::Returns, _) | (_, None) => &[],
                    (_, Some(stack)) => &stack[..],
                };
                events.push(Event {
                    time: event.time,
                    thread: event.thread,
                    what,
                    origin: this.roles.origin(stack, event.time, code),
                });
            }
        });
        events.sort_by_key(|event| event.time);
        this.window = streams.window.clone();
        let sound = without(this.window.clone(), gaps);
        for part in &sound {
            let [first, end] =
                [part.start, part.end].map(|at| events.partition_point(|it| it.time < at));
            this.events += (end - first) as u64;
            let mut replay = Replay::new(&mut this);
            for event in &events[first..end] {
                replay.follow(event.thread, event.time, event.what, event.origin);
            }
        }
        Self { sound, ..this }
    }

    /// How many events it was made from.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// The scopes of `thread` at `time`, innermost first.
    pub(super) fn scopes_at(
        &self,
        thread: u64,
        time: u64,
    ) -> Result<impl Iterator<Item = Scope>, Reason> {
        let part = self
            .sound
            .get(self.sound.partition_point(|it| it.end <= time));
        let Some(part) = part.filter(|it| it.contains(&time)) else {
            return Err(match self.window.contains(&time) {
                true => Reason::EventsDropped,
                false => Reason::NotRecorded,
            });
        };
        let changes = self.changes.get(&thread).map_or(&[][..], Vec::as_slice);
        let last = changes[..changes.partition_point(|(at, _)| *at <= time)].last();
        let innermost = last
            .filter(|(at, _)| *at >= part.start)
            .and_then(|(_, scope)| *scope);
        let indexes = std::iter::successors(innermost, |&index| self.scopes[index].outer);
        Ok(indexes.map(|index| self.scopes[index]))
    }

    /// Whether events were dropped between the start of the recording and `time`.
    pub(super) fn follows_gap(&self, time: u64) -> bool {
        let first = self.sound.first();
        first.is_none_or(|first| first.start > self.window.start || first.end <= time)
    }
}

/// The parts of `window` outside all `gaps`, which include their ends.
fn without(window: Range<u64>, mut gaps: Vec<Range<u64>>) -> Vec<Range<u64>> {
    gaps.sort_by_key(|gap| gap.start);
    let (mut parts, mut start) = (Vec::new(), window.start);
    for gap in gaps {
        parts.push(start..gap.start.min(window.end));
        start = start.max(gap.end.saturating_add(1));
    }
    parts.push(start..window.end);
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use super::without;

    #[test]
    fn gaps_may_overlap_and_reach_outside() {
        let gaps = vec![40..60, 0..12, 30..50, 70..70, 95..200];
        assert_eq!(without(10..100, gaps), [13..30, 61..70, 71..95]);
    }
}
