//! Waits on .NET 8 to 10, from the events of the task library.
//!
//! **Strategy.** The events give tasks by number only, so those of a task's start, its awaits and
//! its end come with a stack, which has the method and the line. The others, of runs and of the
//! thread pool, come in a second session without that cost. An await names both tasks. `WhenAll` and
//! its like, and awaits from before the session, show when the awaited task ends: its waiters are
//! resumed inside its notification. What is still pending at the stop is linked by the heap.
//!
//! **Assumptions.** The order of events within the library's methods.
//!
//! **Gaps.** An await of anything but a task sends no event: it has a line only if it is the
//! method's first, and a caller is known only if its callee resumes it directly. After dropped
//! events all is forgotten, as if the session began anew.

mod event;
pub mod file;
mod graph;
mod loops;
mod merge;
mod parked;
mod sites;
mod task;
mod threads;

use self::graph::Graph;
pub use self::merge::Session;
use self::merge::{Merge, Next};
use self::sites::Sites;
use self::task::Task;
use self::threads::Threads;
use crate::allowance;
use crate::code::CodeMap;
use crate::nettrace;
use crate::parked::Parked;
use crate::waits::Interval;

/// About 300 MB. Tasks that never end are never forgotten otherwise.
const MAX_TASKS: usize = 1 << 20;
const BYTES_PER_TASK: usize = size_of::<Task>();
/// The lists of all tasks are weighed after this many events, and one for each task.
const EVENTS_BETWEEN_WEIGHINGS: usize = 1 << 14;

/// What is missing from the waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// The events inside the recording that were used.
    pub events: u64,
    /// Those that the runtime had no room for.
    pub dropped_events: u64,
    /// Those that came, but were too short, too late, or among dropped ones.
    pub unused_events: u64,
    /// Tasks that were forgotten for want of memory.
    pub evicted_tasks: u64,
}

/// Follows the tasks of one process. It does no I/O and reads no clock; times are the target's.
#[derive(Debug, Default)]
pub struct TaskWaits {
    merge: Merge,
    sites: Sites,
    threads: Threads,
    graph: Graph,
    /// Both sessions have run since then.
    began: Option<u64>,
    /// When they were told to stop.
    ceased: Option<u64>,
    stats: Stats,
    /// The bytes of the threads and of the tasks' lists, and the events that have come since.
    weighed: (usize, usize),
}

impl TaskWaits {
    /// Both sessions run since `time`.
    pub fn begin(&mut self, time: u64) {
        self.began = Some(time);
        self.graph.known_since = time;
        self.count_from(time);
    }

    /// Earlier time is not part of the recording.
    pub fn count_from(&mut self, time: u64) {
        self.graph.ledger.count_from(time);
    }

    /// Later time is not part of the recording. Later events still tell who awaited whom.
    pub fn count_until(&mut self, time: u64) {
        self.graph.ledger.count_until(time);
    }

    /// The sessions are stopped after `time`, and not at once.
    pub fn cease(&mut self, time: u64) {
        self.ceased = Some(self.ceased.unwrap_or(time).min(time));
        self.count_until(time);
    }

    /// The sessions have ended by themselves, so nothing is known after their last event.
    pub fn break_off(&mut self) {
        self.cease(self.merge.known_until());
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        let tables = self.merge.bytes() + self.sites.bytes() + self.graph.ledger.bytes();
        tables + self.graph.len() * BYTES_PER_TASK + self.weighed.0
    }

    /// Takes the next bytes of a session, which came at `now`.
    pub fn push(
        &mut self,
        session: Session,
        bytes: &[u8],
        now: u64,
    ) -> Result<(), nettrace::Error> {
        let outcome = self.merge.push(session, bytes, now, &mut self.stats);
        // One session without the other would mislead.
        outcome.inspect_err(|_| self.break_off())
    }

    /// Whether the sessions have begun.
    pub fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    /// Whether it holds so many events that it should be advanced, though `code` is not complete.
    pub fn is_full(&self) -> bool {
        self.merge.is_full()
    }

    /// It is `now`. Follows the events before which no other can still come.
    pub fn advance(&mut self, now: u64, code: &CodeMap) {
        let horizon = self.merge.horizon(now);
        self.follow(horizon, code);
    }

    /// Counts the waits that are still open. `parked` is the heap as read from that time on, while
    /// the sessions still ran.
    pub fn finish(&mut self, parked: Option<(u64, &Parked)>, code: &CodeMap) {
        self.merge.finish(&mut self.stats);
        self.follow(u64::MAX, code);
        if self.began.is_none() {
            return;
        }
        let end = self.ceased.unwrap_or(self.merge.latest());
        self.threads.forget(&mut self.graph);
        if let Some((time, parked)) = parked {
            // What the heap has and no event has moved since then is as old as that.
            self.graph.has_gaps = false;
            self.graph.learn_from_heap(parked, time);
        }
        self.graph.end_all(end);
    }

    /// The waits whose stacks have become final since the last call.
    pub fn take(&mut self) -> Vec<Interval> {
        self.graph.ledger.take()
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    fn follow(&mut self, until: u64, code: &CodeMap) {
        if self.began.is_none() {
            return;
        }
        self.sites.follow_unloads(code);
        self.graph.has_gaps |= self.merge.may_have_gaps();
        while let Some((time, next)) = self.merge.next(until, &mut self.stats) {
            match next {
                _ if self.ceased.is_some_and(|ceased| time > ceased) => {}
                // All is forgotten once for a gap, however many threads tell of it.
                Next::Gap { until } if until < self.graph.known_since => {}
                // An idle thread has told of it late. Tasks that began after it lack no event.
                Next::Gap { until } if until < self.merge.latest() => {
                    self.threads.forget(&mut self.graph);
                    self.graph.end_older(until, time);
                    (self.graph.has_gaps, self.graph.known_since) = (true, until);
                }
                Next::Gap { until } => self.start_anew(time, until),
                Next::Event(_) if time < self.graph.known_since => {
                    self.stats.unused_events += u64::from(Some(time) >= self.began);
                }
                Next::Event(event) => {
                    self.stats.events += u64::from(self.graph.ledger.window.contains(&time));
                    self.graph.now = time;
                    let ledger = &mut self.graph.ledger;
                    let origin = self
                        .sites
                        .origin(event.stack.as_deref(), time, code, ledger);
                    self.threads
                        .follow(event.thread, time, event.what, origin, &mut self.graph);
                    self.weighed.1 += 1;
                    if self.weighed.1 > EVENTS_BETWEEN_WEIGHINGS + self.graph.len() {
                        let lists = self.graph.tasks.values().map(Task::bytes);
                        self.weighed = (lists.sum::<usize>() + self.threads.bytes(), 0);
                    }
                    if self.graph.len() > allowance::items(MAX_TASKS, BYTES_PER_TASK) {
                        self.stats.evicted_tasks += self.graph.len() as u64;
                        self.start_anew(time, time);
                    }
                }
            }
        }
    }

    /// Nothing is known from `time` to `until`.
    fn start_anew(&mut self, time: u64, until: u64) {
        self.threads.forget(&mut self.graph);
        self.graph.end_all(time);
        self.graph.has_gaps = true;
        self.graph.known_since = until.max(self.merge.latest()).max(self.graph.known_since);
    }
}
