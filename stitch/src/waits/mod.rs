//! Sums the waits that a ring tells of, so that each is counted once.
//!
//! The app divides a task's waits among its own branches. It learns only afterwards that a task has
//! waited for another one that it had spawned. So each task's times are held until it ends, and
//! are then scaled to their share of the spawner's wait.

mod open;
mod share;
mod stack;
#[cfg(test)]
mod tests;

use std::ops::Range;

use awaitscope_protocol::{OffTime, Record, Stretch, TaskId};
use rustc_hash::FxHashMap;

pub use self::open::{Leaf, OpenTask, open_tasks};
pub use self::stack::WaitStack;

const MOST_STACKS: usize = 1 << 17;
/// Past this many tasks, or children and waits of one, what is held is settled as it stands.
const MOST_TASKS: usize = 1 << 20;
const MOST_HELD: usize = 16_384;

/// Times by the number of their stack.
type Ledger = FxHashMap<u32, OffTime>;

#[derive(Default)]
struct Task {
    ledger: Ledger,
    /// The waits that its children have ended, since its last other wait.
    joins: Vec<Range<u64>>,
    /// Those that have ended, with their lives.
    children: Vec<(Range<u64>, Ledger)>,
}

enum Event {
    Waited(u32, OffTime),
    AwaitedChild { from: u64 },
    Ended { spawner: TaskId, from: u64 },
}

/// The waits under one ring.
#[derive(Default)]
pub struct Waits {
    /// The start of the recording.
    began: u64,
    numbers: FxHashMap<WaitStack, u32>,
    stacks: Vec<WaitStack>,
    /// From several lanes, so not in order.
    events: Vec<(u64, TaskId, Event)>,
    tasks: FxHashMap<TaskId, Task>,
    settled: Ledger,
    polls: Vec<(u32, u64)>,
    /// Waits whose stacks found no room.
    pub refused: u64,
}

impl Waits {
    /// Nothing before `began` counts.
    pub fn new(began: u64) -> Self {
        Self {
            began,
            ..Self::default()
        }
    }

    /// Takes any lane's next record.
    #[inline]
    pub fn apply(&mut self, record: &Record<'_>) {
        match *record {
            Record::Waited(Stretch { task, end, .. }, time) => {
                self.add(task, end, WaitStack::of(record), time);
            }
            Record::Polled(_, time) => {
                let stack = self.number(WaitStack::of(record));
                self.polls.extend(stack.map(|stack| (stack, time)));
            }
            Record::AwaitedChild { task, from, to } => {
                self.events.push((to, task, Event::AwaitedChild { from }));
            }
            Record::Ended {
                task,
                spawner,
                from,
                to,
            } => {
                self.events.push((to, task, Event::Ended { spawner, from }));
            }
            _ => {}
        }
    }

    fn add(&mut self, task: TaskId, end: u64, stack: WaitStack, time: OffTime) {
        let stack = self.number(stack);
        (self.events).extend(stack.map(|stack| (end, task, Event::Waited(stack, time))));
    }

    fn number(&mut self, stack: WaitStack) -> Option<u32> {
        if let Some(&number) = self.numbers.get(&stack) {
            return Some(number);
        }
        if self.stacks.len() == MOST_STACKS {
            self.refused += 1;
            return None;
        }
        let number = self.stacks.len() as u32;
        self.stacks.push(stack.clone());
        self.numbers.insert(stack, number);
        Some(number)
    }

    /// All records up to `time` have been applied.
    pub fn advance(&mut self, time: u64) {
        let mut events = std::mem::take(&mut self.events);
        events.sort_by_key(|&(time, ..)| time);
        let due = events.partition_point(|event| event.0 <= time);
        // The app says what time it is, and may hold back any number.
        let due = due.max(events.len().saturating_sub(MOST_TASKS));
        for (time, task, event) in events.drain(..due) {
            self.follow(time, task, event);
        }
        self.events = events;
        if self.tasks.len() > MOST_TASKS {
            self.settle_all();
        }
    }

    /// Ends the recording at `time`, when `open` lived. Records after their last change are dropped.
    pub fn finish(&mut self, time: u64, open: Vec<OpenTask>) {
        let changed: FxHashMap<_, _> = open.iter().map(|it| (it.id, it.since)).collect();
        (self.events).retain(|(at, task, event)| match (changed.get(task), event) {
            (Some(_), Event::Ended { .. }) => false,
            (Some(since), _) => at <= since,
            (None, _) => true,
        });
        self.advance(u64::MAX);
        // A child ends before its spawner.
        for task in open.into_iter().rev() {
            let (mut open_time, id) = (task.time, task.id);
            if task.awaits_child {
                let from = task.since.max(self.began);
                let to = from + std::mem::take(&mut open_time.waiting);
                self.follow(to, id, Event::AwaitedChild { from });
            }
            for leaf in task.leaves {
                let share = scaled(open_time, leaf.share).zip(leaf.due, u64::saturating_add);
                if let Some(stack) = self.number(leaf.stack).filter(|_| !share.is_zero()) {
                    add(&mut self.tasks.entry(id).or_default().ledger, stack, share);
                }
            }
            let (spawner, from) = (task.awaiter, task.born);
            self.follow(time, id, Event::Ended { spawner, from });
        }
        self.settle_all();
    }

    fn follow(&mut self, time: u64, id: TaskId, event: Event) {
        match event {
            Event::Waited(stack, waited) if id == TaskId::NONE => {
                add(&mut self.settled, stack, waited)
            }
            Event::Waited(stack, waited) => {
                let task = self.tasks.entry(id).or_default();
                add(&mut task.ledger, stack, waited);
                if waited.waiting > 0 {
                    let start = time.saturating_sub(waited.waiting.saturating_add(waited.runnable));
                    task.close(start, &mut self.settled);
                }
            }
            Event::AwaitedChild { from } => {
                let task = self.tasks.entry(id).or_default();
                task.joins.push(from..time);
                if task.joins.len() > MOST_HELD {
                    task.close(u64::MAX, &mut self.settled);
                }
            }
            Event::Ended { spawner, from } => {
                let mut task = self.tasks.remove(&id).unwrap_or_default();
                task.close(u64::MAX, &mut self.settled);
                if spawner == TaskId::NONE {
                    return merge(&mut self.settled, task.ledger, 1.0);
                }
                let spawner = self.tasks.entry(spawner).or_default();
                if spawner.children.len() == MOST_HELD {
                    spawner.close(u64::MAX, &mut self.settled);
                }
                (spawner.children).push((from.max(self.began)..time, task.ledger));
            }
        }
    }

    fn settle_all(&mut self) {
        for (_, mut task) in self.tasks.drain() {
            task.close(u64::MAX, &mut self.settled);
            merge(&mut self.settled, task.ledger, 1.0);
        }
    }

    /// The sums that nothing can change any more.
    pub fn take_waits(&mut self) -> impl Iterator<Item = (&WaitStack, OffTime)> {
        let stacks = &self.stacks;
        (self.settled.drain()).map(|(stack, time)| (&stacks[stack as usize], time))
    }

    /// Each long poll, with its nanoseconds.
    pub fn take_polls(&mut self) -> impl Iterator<Item = (&WaitStack, u64)> {
        let stacks = &self.stacks;
        (self.polls.drain(..)).map(|(stack, time)| (&stacks[stack as usize], time))
    }
}

impl Task {
    /// It has stopped waiting for children at `end`. All that ended meanwhile are taken for the
    /// branches of that wait: one wake-up can stand for many.
    fn close(&mut self, end: u64, settled: &mut Ledger) {
        let start = self.joins.first().map_or(u64::MAX, |first| first.start);
        let last_wake = self.joins.last().map_or(0, |last| last.end);
        let (branches, others): (Vec<_>, Vec<_>) = (self.children.drain(..))
            .partition(|(life, _)| (start..=end.max(last_wake)).contains(&life.end));
        let lives: Vec<_> = branches.iter().map(|(life, _)| life.clone()).collect();
        let shares = share::of_branches(&self.joins, &lives);
        for ((_, ledger), share) in branches.into_iter().zip(shares) {
            merge(&mut self.ledger, ledger, share);
        }
        for (_, ledger) in others {
            merge(settled, ledger, 1.0);
        }
        self.joins.clear();
    }
}

fn add(ledger: &mut Ledger, stack: u32, time: OffTime) {
    let sum = ledger.entry(stack).or_default();
    *sum = sum.zip(time, u64::saturating_add);
}

fn merge(into: &mut Ledger, from: Ledger, share: f64) {
    for (stack, time) in from {
        add(into, stack, scaled(time, share));
    }
}

fn scaled(time: OffTime, share: f64) -> OffTime {
    time.zip(time, |part, _| (part as f64 * share).round() as u64)
}
