//! Puts the events of both sessions, and of all threads, in the order of time.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Stats;
use super::event::{self, FRAMEWORK, TASKS, What};
use crate::allowance;
use crate::ipc::{Provider, Tracing};
use crate::nettrace::{self, Item, Reader};

/// The runtime sends its events every 100 ms, and those of the code must be here too.
const DELAY: u64 = 400_000_000;
/// Fewer events than this do not fill a runtime's buffer, whatever their stacks.
const FULL_BACKLOG: u32 = 30_000;
/// About 100 MB.
const MAX_EVENTS: usize = 2 << 20;
const BYTES_PER_EVENT: usize = 64;

/// One of the two sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Session {
    /// Starts, awaits and ends, with stacks.
    Awaits,
    /// Runs, notifications and transfers between threads.
    Runs,
}

impl Session {
    /// What to ask the runtime for.
    pub fn tracing(self) -> Tracing {
        const TASK_TRANSFER: u64 = 0x1;
        const OPERATIONS: u64 = 0x8;
        const RELATIONS: u64 = 0x10;
        const SYNCHRONOUS_WORK: u64 = 0x20;
        const THREAD_TRANSFER: u64 = 0x10;
        match self {
            Self::Awaits => Tracing::new([Provider::new(TASKS, TASK_TRANSFER | OPERATIONS, 4)])
                .stack_walks(true),
            Self::Runs => Tracing::new([
                Provider::new(TASKS, RELATIONS | SYNCHRONOUS_WORK, 4),
                Provider::new(FRAMEWORK, THREAD_TRANSFER, 5),
            ]),
        }
    }
}

#[derive(Debug)]
pub struct Event {
    pub thread: u64,
    pub what: What,
    pub stack: Option<Arc<[u64]>>,
    /// 0 if an earlier event in the queue has the same stack.
    stack_bytes: u32,
}

#[derive(Debug)]
pub enum Next {
    Event(Event),
    /// Events are missing from here on.
    Gap {
        until: u64,
    },
}

#[derive(Debug)]
struct Stream {
    reader: Reader,
    progress: Progress,
}

impl Default for Stream {
    fn default() -> Self {
        Self {
            reader: Reader::live(),
            progress: Progress::default(),
        }
    }
}

#[derive(Debug, Default)]
struct Progress {
    /// No earlier event will come.
    sorted_until: u64,
    last_heard: u64,
    /// When an event last came late. The runtime drops none while it has no backlog.
    last_behind: u64,
    /// How many have come late in a row.
    backlog: u32,
    was_full: bool,
}

#[derive(Debug, Default)]
pub struct Merge {
    streams: [Stream; 2],
    queue: Queue,
    /// The time of the last event that was handed out.
    latest: u64,
    last_look: u64,
}

#[derive(Debug, Default)]
struct Queue {
    events: VecDeque<(u64, Next)>,
    is_sorted: bool,
    stack_bytes: usize,
}

impl Merge {
    pub fn push(
        &mut self,
        session: Session,
        bytes: &[u8],
        now: u64,
        stats: &mut Stats,
    ) -> Result<(), nettrace::Error> {
        let Stream { reader, progress } = &mut self.streams[session as usize];
        progress.last_heard = now;
        reader.push(bytes, |item| self.queue.put(item, progress, stats))
    }

    /// How a stream ended has been told by the connection.
    pub fn finish(&mut self, stats: &mut Stats) {
        for Stream { reader, progress } in &mut self.streams {
            let _ = reader.finish(|item| self.queue.put(item, progress, stats));
        }
    }

    pub fn is_full(&self) -> bool {
        self.queue.events.len() > allowance::items(MAX_EVENTS, BYTES_PER_EVENT)
    }

    pub fn bytes(&self) -> usize {
        let readers = self.streams.iter().map(|it| it.reader.bytes());
        readers.sum::<usize>() + self.queue.events.len() * BYTES_PER_EVENT + self.queue.stack_bytes
    }

    pub fn latest(&self) -> u64 {
        self.latest
    }

    /// All events up to this time have come.
    pub fn known_until(&self) -> u64 {
        let [awaits, runs] = self.streams.each_ref().map(|it| it.progress.sorted_until);
        self.latest.max(awaits.min(runs))
    }

    /// A busy stream can be seconds behind. A silent one has nothing to send.
    pub fn horizon(&mut self, now: u64) -> u64 {
        // While we were held up, any stream looked silent.
        if now.saturating_sub(std::mem::replace(&mut self.last_look, now)) > DELAY / 2 {
            self.streams
                .iter_mut()
                .for_each(|it| it.progress.last_heard = now);
        }
        let due = now.saturating_sub(DELAY);
        let busy = self
            .streams
            .iter()
            .filter(|it| it.progress.last_heard > due);
        busy.map(|it| it.progress.sorted_until).fold(due, u64::min)
    }

    /// A drop shows only with its thread's next event, so it is suspected before that.
    pub fn may_have_gaps(&self) -> bool {
        self.streams.iter().any(|it| it.progress.was_full)
    }

    pub fn next(&mut self, until: u64, stats: &mut Stats) -> Option<(u64, Next)> {
        let until = if self.is_full() { u64::MAX } else { until };
        let Queue {
            events,
            is_sorted,
            stack_bytes,
        } = &mut self.queue;
        if !std::mem::replace(is_sorted, true) {
            events.make_contiguous().sort_by_key(|(time, _)| *time);
        }
        events.front().filter(|(time, _)| *time <= until)?;
        let (time, mut next) = events.pop_front()?;
        if let Next::Event(event) = &next {
            *stack_bytes -= event.stack_bytes as usize;
        }
        if time < self.latest && matches!(next, Next::Event(_)) {
            // What followed it was read without it.
            stats.unused_events += 1;
            next = Next::Gap { until: self.latest };
        }
        self.latest = self.latest.max(time);
        Some((time, next))
    }
}

impl Queue {
    fn put(&mut self, item: Item<'_>, progress: &mut Progress, stats: &mut Stats) {
        self.is_sorted = false;
        match item {
            Item::Event(event) => {
                if event.sorted {
                    progress.sorted_until = event.time;
                }
                if progress.last_heard.saturating_sub(event.time) > DELAY {
                    progress.last_behind = progress.last_heard;
                    progress.backlog = progress.backlog.saturating_add(1);
                    progress.was_full |= progress.backlog > FULL_BACKLOG;
                } else {
                    progress.backlog = 0;
                }
                let (thread, time) = (event.thread, event.time);
                match event::parse(&event) {
                    Ok(Some(what)) => {
                        let is_first = |stack: &&Arc<[u64]>| Arc::strong_count(stack) == 1;
                        let stack_bytes = event
                            .stack
                            .filter(is_first)
                            .map_or(0, |it| 8 * it.len() as u32);
                        self.stack_bytes += stack_bytes as usize;
                        let stack = event.stack.cloned();
                        self.events.push_back((
                            time,
                            Next::Event(Event {
                                thread,
                                what,
                                stack,
                                stack_bytes,
                            }),
                        ));
                    }
                    Ok(None) => {}
                    Err(_) => {
                        stats.unused_events += 1;
                        self.events.push_back((time, Next::Gap { until: time }));
                    }
                }
            }
            Item::Dropped(gap) => {
                stats.dropped_events += u64::from(gap.count);
                progress.was_full = true;
                // A thread that has gone idle tells of its drops long after them.
                let until = match progress.last_behind > gap.after {
                    true => gap.before.min(progress.last_behind),
                    false => gap.before.min(progress.last_heard),
                };
                self.events.push_back((gap.after, Next::Gap { until }));
            }
        }
    }
}
