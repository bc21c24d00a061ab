//! Keeps each sample until all that its join depends on has come.

use std::collections::VecDeque;

use awaitscope_stitch::{Context, LogicalStack};
use rustc_hash::{FxHashMap, FxHashSet};

use super::inbox::{Inbox, Letter};
use super::landmarks::{Boundary, Survey};
use super::place::{Placed, place};
use super::threads::Threads;
use super::{Frame, Message, Reason, buffer_of};
use crate::allowance;
use crate::code::{CodeMap, MethodId};
use crate::nettrace::{Event, Item};
use crate::waits::Interval;

const MILLISECOND: u64 = 1_000_000;
/// The runtime sends its events every 100 ms.
const STREAM_DELAY: u64 = 300 * MILLISECOND;
/// How long a sample waits for records. A thread that writes few can keep them longer.
const PATIENCE: u64 = 20_000 * MILLISECOND;
/// Over this many addresses in waiting samples, none waits.
const MAX_WAITING_FRAMES: usize = 4 << 20;
/// With what a tag is likely to hold for it.
const BYTES_PER_FRAME: usize = 32;
const FRAMES_PER_SAMPLE: usize = 8;

/// A sampled user stack.
#[derive(Clone, Debug)]
pub struct Sample<T> {
    /// Its thread, as the target sees it.
    pub thread: u64,
    /// `CLOCK_MONOTONIC` nanoseconds.
    pub time: u64,
    /// Leaf first, and inside instructions: return addresses less one.
    pub frames: Vec<u64>,
    /// The walk reached the start of the thread.
    pub whole: bool,
    /// Comes back with the result.
    pub tag: T,
}

/// A sample after its join.
#[derive(Clone, Debug)]
pub struct Joined<T> {
    /// The sample's tag.
    pub tag: T,
    /// Its logical stack.
    pub stack: LogicalStack<Frame>,
    /// Why its context is lost, if it is. This is finer than the reason in `stack`.
    pub reason: Option<Reason>,
}

/// What has come, and what has not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Buffers of the async profiler.
    pub buffers: u64,
    /// The records in them.
    pub records: u64,
    /// Buffers that could not be decoded.
    pub malformed_buffers: u64,
    /// Events that a session or the bridge had no room for.
    pub dropped_events: u64,
    /// How often a thread's records made no sense.
    pub broken_threads: u64,
    /// Suspended contexts whose ancestors were forgotten for want of memory.
    pub evicted_contexts: u64,
    /// Waits whose start or end is in no record.
    pub lost_waits: u64,
}

/// Joins the samples of one process with its async records. It does no I/O and reads no clock.
///
/// Give it samples with [`push_sample`](Self::push_sample), events through a
/// [`Stream`](super::Stream) and the bridge's messages with [`push_message`](Self::push_message),
/// all as they come, and call [`advance`](Self::advance) some ten times a second. Each sample
/// comes back once, in no order, at the latest from [`finish`](Self::finish).
#[derive(Debug)]
pub struct Joiner<T> {
    code: CodeMap,
    inbox: Inbox,
    threads: Threads,
    resumed: FxHashSet<MethodId>,
    /// A sample waits in turn for its code, its thread's records and its ancestors' create records.
    for_code: VecDeque<Sample<T>>,
    for_records: FxHashMap<u64, VecDeque<Sample<T>>>,
    for_ancestors: Vec<(Sample<T>, Placed)>,
    waiting_frames: usize,
    now: u64,
    /// No sample from before this waits, and no record is expected.
    settled: u64,
    /// Buffers that were written before this may have missing ones after them.
    gap_until: u64,
    stats: Stats,
}

impl<T> Default for Joiner<T> {
    fn default() -> Self {
        Self {
            code: CodeMap::default(),
            inbox: Inbox::default(),
            threads: Threads::default(),
            resumed: FxHashSet::default(),
            for_code: VecDeque::new(),
            for_records: FxHashMap::default(),
            for_ancestors: Vec::new(),
            waiting_frames: 0,
            now: 0,
            settled: 0,
            gap_until: 0,
            stats: Stats::default(),
        }
    }
}

impl<T> Joiner<T> {
    /// The process's code.
    pub fn code(&self) -> &CodeMap {
        &self.code
    }

    /// For [`CodeMap::forget_before`], and for events that come by another way than a stream.
    pub fn code_mut(&mut self) -> &mut CodeMap {
        &mut self.code
    }

    /// About how much memory its events and records take.
    pub fn bytes(&self) -> usize {
        self.code.bytes() + self.inbox.bytes() + self.threads.bytes()
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        Stats {
            evicted_contexts: self.threads.lineages.evicted,
            lost_waits: self.threads.waits.as_ref().map_or(0, |it| it.contexts.lost),
            ..self.stats
        }
    }

    /// The time of the newest record when records were last lost. Threads are not believed again
    /// until they reset: whenever this changes, start and stop another session on the provider,
    /// or have the bridge reset them.
    pub fn last_loss(&self) -> Option<u64> {
        self.threads.lost_at
    }

    /// Takes a sample. Those of one thread must come in the order of time.
    pub fn push_sample(&mut self, sample: Sample<T>) {
        self.waiting_frames += FRAMES_PER_SAMPLE + sample.frames.len();
        self.for_code.push_back(sample);
    }

    /// Takes the bridge's next message.
    pub fn push_message(&mut self, message: Message<'_>) {
        match message {
            Message::Buffer(bytes) => self.apply(bytes),
            Message::Flushed(time) => self.threads.flushed = self.threads.flushed.max(time),
            Message::Dropped(count) => {
                self.stats.dropped_events = self.stats.dropped_events.saturating_add(count);
                self.threads.lose();
            }
        }
    }

    pub(super) fn push_code(&mut self, event: &Event<'_>) {
        self.code.apply(event);
    }

    /// `has_records` tells whether the item's stream is the one with the async profiler.
    pub(super) fn push_records(&mut self, item: Item<'_>, has_records: &mut bool) {
        let due = self.now.saturating_add(STREAM_DELAY);
        match item {
            Item::Event(event) => {
                if let Some(bytes) = buffer_of(&event) {
                    *has_records = true;
                    self.inbox
                        .put(event.time, due, Letter::Buffer(bytes.to_vec()));
                }
                if event.sorted && *has_records {
                    self.inbox.sorted_until(event.time);
                }
            }
            Item::Dropped(gap) => {
                self.stats.dropped_events += u64::from(gap.count);
                if *has_records {
                    let until = gap.before.min(due);
                    self.inbox.put(gap.after, due, Letter::Gap { until });
                }
            }
        }
        self.open_letters(self.now);
    }

    /// It is `now`, and the samples from before have been pushed, but for the last 300 ms or so.
    /// Hands `sink` those that need wait no longer.
    pub fn advance(&mut self, now: u64, mut sink: impl FnMut(Joined<T>)) {
        self.now = self.now.max(now);
        self.open_letters(self.now);
        let given_up = self.now.saturating_sub(PATIENCE);
        let has_code = match self.code.has_rundown() {
            true => self.now.saturating_sub(STREAM_DELAY),
            false => given_up,
        };
        self.release(has_code, given_up, Reason::RecordsLate, &mut sink);
        if self.waiting_frames > allowance::items(MAX_WAITING_FRAMES, BYTES_PER_FRAME) {
            self.release(u64::MAX, u64::MAX, Reason::Overflow, &mut sink);
        }
        let oldest = self
            .for_code
            .front()
            .map_or(has_code, |it| it.time.min(has_code));
        self.threads.forget_before(oldest);
        self.settled = oldest.min(given_up.max(self.threads.flushed));
        // Before the next sweep forgets their ancestors.
        if let Some(waits) = &mut self.threads.waits {
            waits.advance(self.settled, &mut self.threads.lineages, &self.code);
        }
    }

    /// From now on the records also give waits.
    pub fn time_waits(&mut self) {
        self.threads.waits.get_or_insert_default();
    }

    /// Earlier waiting is not part of the recording.
    pub fn count_waits_from(&mut self, time: u64) {
        if let Some(waits) = &mut self.threads.waits {
            waits.contexts.ledger.count_from(time);
        }
    }

    /// Nor is later waiting.
    pub fn count_waits_until(&mut self, time: u64) {
        if let Some(waits) = &mut self.threads.waits {
            waits.contexts.ledger.count_until(time);
        }
    }

    /// After [`finish`](Self::finish), counts the waits that are still open. Unless the session
    /// `was_flushed` at its end or the records show a flush, those are lost.
    pub fn finish_waits(&mut self, was_flushed: bool) {
        if let Some(waits) = &mut self.threads.waits {
            waits.finish(was_flushed, &mut self.threads.lineages, &self.code);
        }
    }

    /// The waits whose stacks have become final since the last call.
    pub fn take_waits(&mut self) -> Vec<Interval> {
        let waits = self.threads.waits.as_mut();
        waits.map_or_else(Vec::new, |it| it.contexts.ledger.take())
    }

    /// Nothing more will come. Hands `sink` all samples that wait.
    pub fn finish(&mut self, mut sink: impl FnMut(Joined<T>)) {
        self.open_letters(u64::MAX);
        self.release(u64::MAX, u64::MAX, Reason::RecordsLate, &mut sink);
    }

    fn open_letters(&mut self, now: u64) {
        while let Some((written, letter)) = self.inbox.take(now) {
            match letter {
                Letter::Buffer(bytes) => self.apply(&bytes),
                Letter::Gap { until } => self.gap_until = self.gap_until.max(until),
            }
            if written < self.gap_until {
                self.threads.lose();
            }
        }
    }

    fn apply(&mut self, bytes: &[u8]) {
        self.threads.apply(bytes, &mut self.stats);
        self.threads.lineages.sweep(self.settled, &self.code);
    }

    /// Moves on the samples up to `has_code`, and ends the wait of those up to `given_up`.
    fn release(
        &mut self,
        has_code: u64,
        given_up: u64,
        why: Reason,
        sink: &mut dyn FnMut(Joined<T>),
    ) {
        let Self { code, threads, .. } = self;
        let mut emit = |sample: Sample<T>, stack, reason| {
            self.waiting_frames -= FRAMES_PER_SAMPLE + sample.frames.len();
            let tag = sample.tag;
            sink(Joined { tag, stack, reason });
        };
        let survey = |sample: &Sample<T>| {
            let wrappers = threads.decoder.wrappers();
            Survey::new(&sample.frames, sample.whole, sample.time, code, wrappers)
        };
        let lost = |survey: Survey, reason: Reason| survey.unjoined(Context::Lost(reason.loss()));

        let ready = self.for_code.iter().take_while(|it| it.time <= has_code);
        for sample in self.for_code.drain(..ready.count()) {
            let survey = survey(&sample);
            match survey.boundary() {
                Boundary::None if sample.whole => {
                    emit(sample, survey.unjoined(Context::None), None)
                }
                Boundary::Dispatcher => emit(sample, survey.unjoined(Context::Dispatcher), None),
                Boundary::Unrecorded => {
                    let reason = Reason::NotRecorded;
                    emit(sample, lost(survey, reason), Some(reason));
                }
                _ => self
                    .for_records
                    .entry(sample.thread)
                    .or_default()
                    .push_back(sample),
            }
        }

        self.for_records.retain(|&thread, samples| {
            let is_ready = |time| time <= given_up || threads.covers(thread, time);
            let ready = samples.iter().take_while(|it| is_ready(it.time));
            for sample in samples.drain(..ready.count()) {
                // More of its code may be known by now.
                let survey = survey(&sample);
                let boundary = survey.boundary();
                let placed = match threads.innermost(thread, sample.time) {
                    Ok(innermost) => place(&survey, &boundary, innermost, code, &mut self.resumed),
                    Err(_) if matches!(boundary, Boundary::None) => Ok(None),
                    Err(Reason::RecordsLate) => Err(why),
                    Err(reason) => Err(reason),
                };
                match placed {
                    Ok(Some(placed)) => self.for_ancestors.push((sample, placed)),
                    Ok(None) => emit(sample, survey.unjoined(Context::None), None),
                    Err(reason) => emit(sample, lost(survey, reason), Some(reason)),
                }
            }
            !samples.is_empty()
        });

        let horizon = given_up.max(threads.flushed);
        for (sample, placed) in std::mem::take(&mut self.for_ancestors) {
            let horizon = if sample.time <= horizon {
                u64::MAX
            } else {
                horizon
            };
            match threads.lineages.of(placed.chain.context, horizon, code) {
                Some(lineage) => emit(sample, placed.under(&lineage, code), None),
                None => self.for_ancestors.push((sample, placed)),
            }
        }
    }
}
