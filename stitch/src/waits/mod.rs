//! Sums the waits that a ring tells of, so that each is counted once.
//!
//! The app divides a task's waits among its own branches. It learns only afterwards that a task has
//! waited for another one that it had spawned. So each task's times are held until it ends, and
//! are then scaled to their share of the spawner's wait.

mod joins;
mod open;
mod share;
mod stack;
mod task;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::mem::take;
use std::ops::Range;

use awaitscope_protocol::{OffTime, Record, Stretch, Taker, TaskId};
use rustc_hash::FxHashMap;

use self::joins::{Child, NO_STACK, Wait, has_given_up};
pub use self::open::{Leaf, OpenTask, Slots, open_tasks};
use self::share::{Piece, compact, scaled};
pub use self::stack::WaitStack;
use self::task::{Ledger, Task, add, settle};
use crate::{Cause, SeededMap};

const MOST_STACKS: usize = 1 << 17;
/// The frames of all those.
const MOST_SPOTS: usize = 1 << 20;
/// Records between two advances, and those whose time has not come at one.
const MOST_EVENTS: usize = 1 << 19;
const MOST_HELD_BACK: usize = 1 << 17;
/// Past this many tasks, or children and waits of one, what is held is settled as it stands.
const MOST_TASKS: usize = 1 << 20;
const MOST_HELD: usize = 16_384;
/// So is more than `FEW` that a task has held for this many events of all tasks.
const EVENTS_PER_SWEEP: usize = 1 << 17;
const FEW: usize = 32;
/// A task that ends with more pieces than this hands on only a sum for each stack.
const MOST_PIECES: usize = 256;
/// So does each child once its spawner holds half of this many, and with all, that settles them.
const MOST_CHILD_PIECES: usize = 1 << 19;
/// Each generation scales the pieces of all later ones again. Events earn the credit for that, and
/// without credit a task hands on no more pieces than an event earns.
const PIECES_PER_EVENT: usize = 16;
const MOST_CREDIT: isize = 1 << 22;
/// See [`Waits::most_bytes`].
const USUAL_BYTES: usize = 128 << 20;
/// In nanoseconds, roughly.
const WORK_TO_SORT: usize = 5;
const WORK_TO_FOLLOW: usize = 40;
const WORK_PER_PIECE: usize = 10;

/// The long polls under one stack, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Polls {
    /// How many.
    pub count: u64,
    /// Their sum.
    pub total: u64,
    /// The longest of them.
    pub longest: u64,
}

impl Polls {
    /// A single one.
    pub fn one(nanoseconds: u64) -> Self {
        Self {
            count: 1,
            total: nanoseconds,
            longest: nanoseconds,
        }
    }

    /// Adds `more`.
    pub fn add(&mut self, more: Self) {
        self.count = self.count.saturating_add(more.count);
        self.total = self.total.saturating_add(more.total);
        self.longest = self.longest.max(more.longest);
    }
}

struct Ending {
    id: TaskId,
    spawner: TaskId,
    branch: TaskId,
    life: Range<u64>,
}

enum Event {
    Waited(u32, OffTime, Option<Taker>),
    AwaitedChild {
        from: u64,
    },
    Ended {
        spawner: TaskId,
        branch: TaskId,
        from: u64,
    },
}

/// The waits under one ring.
#[derive(Default)]
pub struct Waits {
    /// The start of the recording.
    began: u64,
    numbers: SeededMap<WaitStack, u32>,
    stacks: Vec<WaitStack>,
    spots: usize,
    /// Saves an allocation for each record.
    last_stack: WaitStack,
    /// Of each stack, up to the last advance.
    causes: Vec<Cause>,
    events_since_sweep: usize,
    /// From several lanes, so not in order.
    events: Vec<(u64, TaskId, Event)>,
    tasks: SeededMap<TaskId, Task>,
    /// Tasks that have ended before some that they or their children waited for.
    kept: Vec<Ending>,
    settled: Ledger,
    polls: FxHashMap<u32, Polls>,
    /// The stacks with which the next takings of waits and of polls start.
    turns: [u32; 2],
    credit: isize,
    work: usize,
    /// Its limits on memory are halved this many times.
    halvings: u32,
    /// A sweep that finds more held than this settles all as it stands.
    pub most_bytes: usize,
    /// Waits that came faster than they were followed.
    pub overflowed: u64,
    /// Waits whose stacks found no room.
    pub refused: u64,
}

impl Waits {
    /// Nothing before `began` counts.
    pub fn new(began: u64) -> Self {
        Self {
            began,
            credit: MOST_CREDIT,
            most_bytes: USUAL_BYTES,
            ..Self::default()
        }
    }

    /// Divides its limits on memory by about `times`.
    pub fn short_of_memory(self, times: usize) -> Self {
        let halvings = times.max(1).ilog2();
        Self {
            halvings,
            most_bytes: self.most_bytes >> halvings,
            ..self
        }
    }

    /// Takes any lane's next record.
    #[inline]
    pub fn apply(&mut self, record: &Record<'_>) {
        match *record {
            Record::Waited(ref stretch, time) => self.add(stretch, time, None),
            Record::Shared(ref stretch, time, taker) => self.add(stretch, time, Some(taker)),
            Record::Polled(ref stretch, time) => {
                if let Some(stack) = self.number_of(stretch) {
                    self.polls.entry(stack).or_default().add(Polls::one(time));
                }
            }
            Record::AwaitedChild { task, from, to } => {
                self.push((to, task, Event::AwaitedChild { from }));
            }
            Record::Ended {
                task,
                spawner,
                branch,
                from,
                to,
            } => {
                self.push((
                    to,
                    task,
                    Event::Ended {
                        spawner,
                        branch,
                        from,
                    },
                ));
            }
            _ => {}
        }
    }

    fn add(&mut self, stretch: &Stretch<'_>, time: OffTime, taker: Option<Taker>) {
        if let Some(stack) = self.number_of(stretch) {
            self.push((stretch.end, stretch.task, Event::Waited(stack, time, taker)));
        }
    }

    #[inline]
    fn push(&mut self, event: (u64, TaskId, Event)) {
        self.work += WORK_TO_FOLLOW;
        match self.events.len() < MOST_EVENTS >> self.halvings {
            true => self.events.push(event),
            false => self.overflowed += 1,
        }
    }

    /// About how many nanoseconds it has worked since the last call.
    pub fn take_work(&mut self) -> usize {
        take(&mut self.work)
    }

    fn number_of(&mut self, stretch: &Stretch<'_>) -> Option<u32> {
        self.last_stack.read(stretch);
        let known = self.numbers.get(&self.last_stack).copied();
        known.or_else(|| self.number(self.last_stack.clone()))
    }

    fn number(&mut self, stack: WaitStack) -> Option<u32> {
        if let Some(&number) = self.numbers.get(&stack) {
            return Some(number);
        }
        if self.stacks.len() == MOST_STACKS >> self.halvings
            || self.spots >= MOST_SPOTS >> self.halvings
        {
            self.refused += 1;
            return None;
        }
        let number = self.stacks.len() as u32;
        self.spots += stack.spots.len();
        self.stacks.push(stack.clone());
        self.numbers.insert(stack, number);
        Some(number)
    }

    /// All records up to `time` have been applied.
    pub fn advance(&mut self, time: u64, cause_of: impl FnMut(&WaitStack) -> Cause) {
        self.find_causes(cause_of);
        let mut events = take(&mut self.events);
        events.sort_by_key(|&(time, ..)| time);
        let due = events.partition_point(|event| event.0 <= time);
        // The app says what time it is, and may hold back any number.
        let due = due.max(events.len().saturating_sub(MOST_HELD_BACK >> self.halvings));
        self.work += events.len() * WORK_TO_SORT;
        for (time, task, event) in events.drain(..due) {
            self.follow(time, task, event);
            self.events_since_sweep += 1;
            if self.events_since_sweep > EVENTS_PER_SWEEP >> self.halvings {
                self.sweep();
            }
        }
        events.shrink_to(2 * MOST_HELD_BACK);
        self.events = events;
        if self.tasks.len() > MOST_TASKS {
            self.settle_all();
        }
    }

    /// Ends the recording at `time`, when `open` lived. Records after their last change are dropped.
    pub fn finish(
        &mut self,
        time: u64,
        open: Vec<OpenTask>,
        mut cause_of: impl FnMut(&WaitStack) -> Cause,
    ) {
        let changed: SeededMap<_, _> = open.iter().map(|it| (it.id, it.since)).collect();
        (self.events).retain(|(at, task, event)| match (changed.get(task), event) {
            (Some(_), Event::Ended { .. }) => false,
            (Some(since), _) => at <= since,
            (None, _) => true,
        });
        self.advance(u64::MAX, &mut cause_of);
        // A child ends before its spawner.
        for task in open.into_iter().rev() {
            let suspended = task.since.max(self.began);
            for leaf in task.leaves {
                let Some(stack) = self.number(leaf.stack) else {
                    continue;
                };
                self.find_causes(&mut cause_of);
                for (span, waited, by_child) in [
                    (leaf.since..suspended, leaf.due, false),
                    (
                        suspended..time,
                        scaled(task.time, leaf.share),
                        task.awaits_child,
                    ),
                ] {
                    let taker = Taker {
                        branch: leaf.branch,
                        since: span.start,
                        suspended: span.start,
                        by_child,
                    };
                    if !waited.is_zero() {
                        self.follow(span.end, task.id, Event::Waited(stack, waited, Some(taker)));
                    }
                }
            }
            let (spawner, branch, from) = (task.spawner, task.spawning_branch, task.born);
            // The stop ends the open wait of a spawner, and only what that is for ends with it.
            let end = if task.awaiter == TaskId::NONE {
                u64::MAX
            } else {
                time
            };
            self.follow(
                end,
                task.id,
                Event::Ended {
                    spawner,
                    branch,
                    from,
                },
            );
        }
        self.settle_all();
    }

    fn find_causes(&mut self, cause_of: impl FnMut(&WaitStack) -> Cause) {
        let new = &self.stacks[self.causes.len()..];
        self.causes.extend(new.iter().map(cause_of));
    }

    fn follow(&mut self, end: u64, id: TaskId, event: Event) {
        self.credit = MOST_CREDIT.min(self.credit + PIECES_PER_EVENT.cast_signed());
        let holder = match event {
            Event::Waited(stack, time, _) if id == TaskId::NONE => {
                return add(&mut self.settled, stack, time);
            }
            Event::Waited(stack, time, taker) => {
                let task = self.tasks.entry(id).or_default();
                let latest = end.saturating_sub(time.waiting.saturating_add(time.runnable));
                let start = taker.map_or(latest, |it| task.start_of(it, end).max(self.began));
                let span = start.min(latest)..end;
                task.waits.push(Wait {
                    piece: Piece { stack, span, time },
                    branch: taker.map_or(TaskId::NONE, |it| it.branch),
                    suspended: taker.map_or(latest, |it| it.suspended),
                    cause: self.causes[stack as usize],
                    by_child: taker.is_some_and(|it| it.by_child),
                });
                task
            }
            Event::AwaitedChild { from } => {
                let task = self.tasks.entry(id).or_default();
                let (stack, span, time) = (NO_STACK, from..end, OffTime::between(from, 0, end));
                task.waits.push(Wait {
                    piece: Piece { stack, span, time },
                    branch: TaskId::NONE,
                    suspended: from,
                    cause: Cause::Task,
                    by_child: true,
                });
                task
            }
            Event::Ended {
                spawner,
                branch,
                from,
            } => {
                let life = from.max(self.began)..end;
                let ending = Ending {
                    id,
                    spawner,
                    branch,
                    life,
                };
                let must_stay = |it: &mut Task| {
                    it.must_stay = it.must_stay || has_given_up(&it.waits, &it.children);
                    it.must_stay
                };
                if !self.tasks.get_mut(&id).is_some_and(must_stay) {
                    return self.hand_over(ending);
                }
                if spawner != TaskId::NONE {
                    self.tasks.entry(spawner).or_default().must_stay = true;
                }
                return self.kept.push(ending);
            }
        };
        if holder.waits.len() > MOST_HELD {
            holder.resolve(0, &mut self.settled);
        }
    }

    fn hand_over(&mut self, ending: Ending) {
        let mut task = self.tasks.remove(&ending.id).unwrap_or_default();
        let most_pieces = if self.credit < 0 { 0 } else { MOST_PIECES };
        let pieces = task.resolve(most_pieces, &mut self.settled);
        self.credit -= pieces.cast_signed();
        self.work += pieces * WORK_PER_PIECE;
        let is_too_dear = self.credit < 0 && task.timeline.len() > PIECES_PER_EVENT;
        if ending.spawner == TaskId::NONE || is_too_dear {
            settle(&mut self.settled, take(&mut task.timeline));
        }
        if ending.spawner == TaskId::NONE {
            return;
        }
        let spawner = self.tasks.entry(ending.spawner).or_default();
        if spawner.child_pieces > MOST_CHILD_PIECES / 2 {
            compact(&mut task.timeline);
        }
        spawner.child_pieces += task.timeline.len();
        spawner.children.push(Child {
            branch: ending.branch,
            life: ending.life,
            pieces: task.timeline,
        });
        if spawner.children.len() > MOST_HELD || spawner.child_pieces > MOST_CHILD_PIECES {
            spawner.resolve(0, &mut self.settled);
        }
    }

    fn hand_over_kept(&mut self) {
        let mut kept = take(&mut self.kept);
        // Children before their spawners.
        kept.sort_by_key(|ending| Reverse(ending.life.start));
        kept.into_iter().for_each(|ending| self.hand_over(ending));
    }

    fn sweep(&mut self) {
        self.events_since_sweep = 0;
        self.hand_over_kept();
        self.work += self.tasks.len() * WORK_PER_PIECE;
        self.tasks.retain(|_, task| {
            let most = if task.waits.is_empty() { 0 } else { FEW };
            if task.has_seen_sweep && task.waits.len() + task.children.len() > most {
                task.resolve(0, &mut self.settled);
            }
            task.has_seen_sweep = !task.waits.is_empty() || !task.children.is_empty();
            task.has_seen_sweep || !task.timeline.is_empty()
        });
        if self.held_bytes() > self.most_bytes {
            self.settle_all();
        }
    }

    fn held_bytes(&self) -> usize {
        self.tasks.values().map(Task::bytes).sum()
    }

    fn settle_all(&mut self) {
        self.hand_over_kept();
        for (_, mut task) in take(&mut self.tasks) {
            task.resolve(usize::MAX, &mut self.settled);
            settle(&mut self.settled, task.timeline);
        }
    }

    /// The sums that nothing can change any more. Those that are not asked for come first next time.
    pub fn take_waits(&mut self) -> impl Iterator<Item = (&WaitStack, OffTime)> {
        in_turn(&mut self.settled, &mut self.turns[0], &self.stacks)
    }

    /// The same for long polls.
    pub fn take_polls(&mut self) -> impl Iterator<Item = (&WaitStack, Polls)> {
        in_turn(&mut self.polls, &mut self.turns[1], &self.stacks)
    }
}

fn in_turn<'a, T>(
    sums: &'a mut FxHashMap<u32, T>,
    turn: &'a mut u32,
    stacks: &'a [WaitStack],
) -> impl Iterator<Item = (&'a WaitStack, T)> {
    let mut numbers = Vec::from_iter(sums.keys().copied());
    numbers.sort_unstable_by_key(|number| number.wrapping_sub(*turn));
    numbers.into_iter().filter_map(move |number| {
        *turn = number + 1;
        Some((&stacks[number as usize], sums.remove(&number)?))
    })
}
