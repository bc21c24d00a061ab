//! Waits from the records: each runs from a context's create or suspend to its next resume, under
//! that resume's chain and its ancestors.
//!
//! No record says what a context waits for. One that is resumed by a context which it has created
//! waited for that, and for the others of the same run that ended meanwhile.

mod contexts;

use std::collections::VecDeque;

use awaitscope_stitch::Step;
use rustc_hash::{FxHashMap, FxHashSet};

use self::contexts::Contexts;
use super::lineage::Lineages;
use super::timeline::Chain;
use super::{Buffer, ContextId, Record};
use crate::allowance;
use crate::code::CodeMap;
use crate::waits::{Ledger, Path, Site};

/// Past this, records do not wait for those of other threads.
const MAX_QUEUED_BYTES: usize = 192 << 20;
/// A thread is reset at its next record, and a stop allows 1.5 s for that.
const LONGEST_FLUSH: u64 = 2_000_000_000;
const BYTES_PER_RECORD: usize = 96;
/// Runs and contexts are weighed after this many records, and one for every eight contexts.
const RECORDS_BETWEEN_WEIGHINGS: usize = 1024;
const MAX_THREADS: usize = 1 << 15;
const MAX_DISPATCHERS: usize = 512;

#[derive(Debug, Default)]
pub struct Waits {
    /// Each with its time and thread. `None` stands for a loss.
    queue: VecDeque<(u64, u64, Option<Record>)>,
    queued_bytes: usize,
    /// The bytes of the runs and contexts, and the records that were followed since.
    weighed: (usize, usize),
    is_sorted: bool,
    /// The time of the last record that was followed.
    latest: u64,
    threads: FxHashMap<u64, Thread>,
    runs: u64,
    /// The threads that have been reset.
    seen: FxHashSet<u64>,
    /// When they last began to be reset again, as by the flush at a stop.
    last_flush: Option<u64>,
    has_creates: bool,
    pub contexts: Contexts,
}

#[derive(Debug, Default)]
struct Thread {
    /// Outermost first.
    runs: Vec<Run>,
    /// The family of the context that its last record completed.
    just_completed: Option<u64>,
    /// Resumes may repeat those from before.
    is_just_reset: bool,
}

/// An active dispatcher.
#[derive(Debug)]
struct Run {
    number: u64,
    chain: Chain,
    done: usize,
    last_created: Option<ContextId>,
    /// Since when the present frame has run, on its own.
    since: u64,
    /// Its time without the dispatchers inside it.
    own: u64,
    /// The longest that one frame ran without a break, and that frame.
    longest: (u64, usize),
}

impl Run {
    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.chain.frames)
    }

    fn count_until(&mut self, time: u64) {
        let ran = time - std::mem::replace(&mut self.since, time);
        self.own += ran;
        self.longest = self.longest.max((ran, self.done));
    }
}

/// What gives a chain its stack.
struct Stacks<'a> {
    lineages: &'a mut Lineages,
    code: &'a CodeMap,
}

impl Stacks<'_> {
    /// From frame `start` on. With `has_moved`, that frame is no longer at its await.
    fn of_chain(
        &mut self,
        chain: &Chain,
        start: usize,
        has_moved: bool,
        ledger: &mut Ledger,
    ) -> Path {
        let mut frames = chain.waiting(start, self.code);
        let first = frames
            .next()
            .map(|it| if has_moved { it.running() } else { it });
        let own = first.into_iter().chain(frames).map(Step::Waiting);
        let path = under(own, Path::default(), ledger);
        match self.lineages.of(chain.context, u64::MAX, self.code) {
            Some(lineage) if !chain.cut => {
                let path = under(
                    lineage.beyond(chain, self.code).iter().cloned(),
                    path,
                    ledger,
                );
                if lineage.truncated { path.cut() } else { path }
            }
            _ => path.cut(),
        }
    }

    /// Of a context that has not run, only the ancestors are known.
    fn of_creator(&mut self, id: ContextId, ledger: &mut Ledger) -> Path {
        let lineage = self
            .lineages
            .of(id, u64::MAX, self.code)
            .unwrap_or_default();
        let path = under(lineage.steps.iter().cloned(), Path::default(), ledger);
        if lineage.truncated || path.is_empty() {
            path.cut()
        } else {
            path
        }
    }
}

fn under(steps: impl Iterator<Item = Step<super::Frame>>, path: Path, ledger: &mut Ledger) -> Path {
    steps.fold(path, |path, step| {
        let site = match step {
            Step::Waiting(frame) => ledger.site(Site::Code(frame)),
            Step::Respawned => ledger.step(Step::Respawned),
            _ => return path,
        };
        ledger.under(Some(site), path)
    })
}

fn bytes_of(record: Option<&Record>) -> usize {
    match record {
        Some(Record::Resume(stack)) => BYTES_PER_RECORD + size_of_val(&*stack.frames),
        _ => BYTES_PER_RECORD,
    }
}

impl Waits {
    pub fn bytes(&self) -> usize {
        self.queued_bytes + self.weighed.0 + self.contexts.ledger.bytes()
    }

    pub fn push(&mut self, buffer: &Buffer) {
        // So many within one turn that `advance` could not make room.
        if self.queued_bytes > 2 * allowance::items(MAX_QUEUED_BYTES, 1) {
            if let Some(&(time, _, Some(_))) = self.queue.back() {
                self.lose(time);
            }
            return;
        }
        for (time, _) in buffer.records.iter().filter(|it| it.1 == Record::Reset) {
            if self.seen.len() < MAX_THREADS && !self.seen.insert(buffer.thread) {
                let same = self
                    .last_flush
                    .filter(|it| time.saturating_sub(*it) < LONGEST_FLUSH);
                self.last_flush = Some(same.map_or(*time, |it| it.min(*time)));
            }
        }
        let records = (buffer.records.iter())
            .filter(|(_, it)| !matches!(it, Record::Other | Record::Wrapped | Record::Append(_)));
        for (time, record) in records {
            self.queued_bytes += bytes_of(Some(record));
            self.queue
                .push_back((*time, buffer.thread, Some(record.clone())));
        }
        self.is_sorted = false;
    }

    /// Records from about `time` are missing.
    pub fn lose(&mut self, time: u64) {
        self.queued_bytes += bytes_of(None);
        self.queue.push_back((time, 0, None));
        self.is_sorted = false;
    }

    /// All records up to `until` have come, or are not waited for.
    pub fn advance(&mut self, until: u64, lineages: &mut Lineages, code: &CodeMap) {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.queue.make_contiguous().sort_by_key(|it| it.0);
        }
        let mut stacks = Stacks { lineages, code };
        let most = allowance::items(MAX_QUEUED_BYTES, 1);
        while (self.queue.front()).is_some_and(|it| it.0 <= until || self.queued_bytes > most)
            && let Some((time, thread, record)) = self.queue.pop_front()
        {
            self.queued_bytes -= bytes_of(record.as_ref());
            self.weigh_if_due();
            match record {
                Some(Record::Create { context, .. }) if time < self.latest => {
                    self.contexts.created_late(context, time)
                }
                Some(_) if time < self.latest => {
                    let runs = self
                        .threads
                        .remove(&thread)
                        .into_iter()
                        .flat_map(|it| it.runs);
                    runs.for_each(|run| self.contexts.forget(run.chain.context));
                    self.contexts.has_gaps = true;
                }
                Some(record) if self.threads.len() < MAX_THREADS && !self.contexts.is_full() => {
                    self.latest = time;
                    self.follow(thread, time, record, &mut stacks);
                }
                _ => {
                    self.threads.clear();
                    self.contexts.forget_all();
                }
            }
        }
    }

    fn weigh_if_due(&mut self) {
        self.weighed.1 += 1;
        if self.weighed.1 > RECORDS_BETWEEN_WEIGHINGS + self.contexts.len() / 8 {
            let runs = self.threads.values().flat_map(|it| &it.runs);
            self.weighed = (
                runs.map(Run::bytes).sum::<usize>() + self.contexts.bytes(),
                0,
            );
        }
    }

    /// `was_flushed`: the runtime is known to have sent all records up to the end of the window.
    /// Otherwise the last flush that the records show ends the window.
    pub fn finish(&mut self, was_flushed: bool, lineages: &mut Lineages, code: &CodeMap) {
        let flush = self.last_flush.filter(|_| !was_flushed);
        flush.inspect(|&time| self.contexts.ledger.count_until(time));
        self.advance(u64::MAX, lineages, code);
        let end = Some(self.contexts.ledger.window.end).filter(|&it| it < u64::MAX);
        self.contexts.has_gaps |= !(was_flushed || flush.is_some() && self.has_creates);
        let mut stacks = Stacks { lineages, code };
        self.contexts
            .end_all(end.unwrap_or(self.latest), &mut stacks);
    }

    fn follow(&mut self, thread: u64, time: u64, record: Record, stacks: &mut Stacks<'_>) {
        if matches!(record, Record::Reset) {
            let fresh = Thread {
                is_just_reset: true,
                ..Thread::default()
            };
            self.threads.insert(thread, fresh);
            return;
        }
        let (thread, contexts) = (self.threads.entry(thread).or_default(), &mut self.contexts);
        let just_completed = thread.just_completed.take();
        thread.is_just_reset &= matches!(record, Record::Resume(_));
        thread
            .runs
            .last_mut()
            .into_iter()
            .for_each(|it| it.count_until(time));
        match record {
            Record::Create { context, .. } => {
                self.has_creates = true;
                let creator = thread.runs.last_mut();
                if contexts.create(context, creator.as_ref().map_or(0, |it| it.number), time) {
                    creator
                        .into_iter()
                        .for_each(|it| it.last_created = Some(context));
                }
            }
            Record::Resume(callstack) if thread.runs.len() < MAX_DISPATCHERS => {
                let chain = Chain::new(&callstack, time);
                if !(thread.is_just_reset && contexts.runs(chain.context)) {
                    let outer = thread.runs.last().map(|it| it.chain.context);
                    contexts.resume(&chain, outer, just_completed, stacks);
                }
                self.runs += 1;
                let (number, since) = (self.runs, time);
                thread.runs.push(Run {
                    number,
                    chain,
                    done: 0,
                    last_created: None,
                    since,
                    own: 0,
                    longest: (0, 0),
                });
            }
            Record::Returned(kind) => {
                let run = thread.runs.iter_mut().rfind(|it| it.chain.kind == kind);
                run.into_iter()
                    .for_each(|it| it.done = it.done.saturating_add(1));
            }
            Record::Unwound(frames) => {
                let run = thread.runs.last_mut();
                run.into_iter()
                    .for_each(|it| it.done = it.done.saturating_add(frames as usize));
            }
            Record::Suspend(_) | Record::Complete(_) => {
                let Some(run) = thread.runs.pop() else {
                    return;
                };
                thread
                    .runs
                    .last_mut()
                    .into_iter()
                    .for_each(|it| it.since = time);
                contexts.note_poll(&run, time, stacks);
                match record {
                    Record::Suspend(_) => contexts.suspend(run, time),
                    _ => thread.just_completed = contexts.complete(&run, time),
                }
            }
            _ => {}
        }
    }
}
