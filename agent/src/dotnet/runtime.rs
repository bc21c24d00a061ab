//! One running runtime: its session, its code, and the samples that wait for them.

use std::collections::VecDeque;
use std::sync::Arc;

use awaitscope_dotnet::allowance;
use awaitscope_dotnet::assembly::Deployment;
use awaitscope_dotnet::async_profiler::{Joined, Joiner};
use awaitscope_dotnet::ipc::GcMode;
use awaitscope_dotnet::parked::Parked;
use awaitscope_ebpf::{DotnetMaps, Pid, now};
use awaitscope_proc::{ClockOffset, Proc};

use super::Output;
use super::heap::{HeapSearch, Subject};
use super::places::Places;
use super::sample::{Done, Waiting};
use super::session::{Session, Stopwatch};
use super::waits::{self, HEAP_PATIENCE};
use crate::cli::{Mode, Stacks};
use crate::profile::ProcessLabel;
use crate::stats::DotnetCounts;
use crate::target::{self, Root};

const MILLISECOND: u64 = 1_000_000;
/// The runtime sends its events every 100 ms.
pub const EVENT_DELAY: u64 = 400 * MILLISECOND;
/// How long a sample waits for a rundown.
const PATIENCE: u64 = 20_000 * MILLISECOND;
/// 32 MiB. Past this, the oldest samples are joined with what is known.
const MAX_WAITING_WORDS: usize = 4 << 20;
const TIME_BETWEEN_TAKINGS: u64 = 500 * MILLISECOND;
const TIME_BETWEEN_CLEANINGS: u64 = 60_000 * MILLISECOND;

pub struct Runtime {
    pid: Pid,
    process: ProcessLabel,
    pub session: Session,
    root: Arc<Root>,
    deployment: Deployment,
    stacks: Stacks,
    /// Its events go by its own clock, so samples are set to that as they come in.
    clock: ClockOffset,
    /// It has the code of any version, and joins the samples of those with records.
    joiner: Joiner<Waiting>,
    heap: HeapSearch,
    places: Places,
    waiting: VecDeque<Waiting>,
    waiting_words: usize,
    cleaned: u64,
    waits_taken: u64,
    /// We have stopped its sessions, which flushes them. An exit does not.
    is_stopped: bool,
    /// The heap's suspended tasks at the stop, and when they were read.
    parked: Option<(u64, Parked)>,
}

impl Runtime {
    pub fn new(
        process: ProcessLabel,
        deployment: Deployment,
        mode: Mode,
        stacks: Stacks,
        session: Session,
    ) -> Self {
        let pid = Pid(process.pid);
        let clock = Proc(pid.0).clock_offset();
        let mut joiner = Joiner::default();
        if mode.has_waits() && stacks == Stacks::Logical {
            joiner.time_waits();
            joiner.count_waits_from(clock.to_process(now()));
        }
        let root = Arc::new(Root::of(pid));
        Self {
            pid,
            process,
            session,
            places: Places::new(pid, &root),
            root,
            deployment,
            stacks,
            clock,
            joiner,
            heap: HeapSearch::Looking(None),
            waiting: VecDeque::new(),
            waiting_words: 0,
            cleaned: 0,
            waits_taken: 0,
            is_stopped: false,
            parked: None,
        }
    }

    /// The same runtime, for new sessions.
    pub fn successor(&self, mode: Mode, session: Session) -> Self {
        Self::new(
            self.process.clone(),
            self.deployment,
            mode,
            self.stacks,
            session,
        )
    }

    /// Whether waiting longer would not make the next sample any better.
    pub fn is_ready(&self) -> bool {
        !self.session.expects_rundown()
    }

    /// Sampling begins now.
    pub fn begin(&mut self) {
        let now = self.clock.to_process(now());
        self.session.tasks.count_from(now);
        self.joiner.count_waits_from(now);
    }

    /// Sampling has ended at `time`.
    pub fn end(&mut self, time: u64) {
        let time = self.clock.to_process(time);
        self.session.tasks.count_until(time);
        self.joiner.count_waits_until(time);
    }

    /// Ends its sessions. A task that has not moved has sent no event, so the heap is read first.
    pub fn stop(&mut self) {
        if self.session.tasks.has_begun()
            && let Some(heap) = self.heap.found()
        {
            let time = self.clock.to_process(now());
            let parked = heap.parked(self.joiner.code(), HEAP_PATIENCE);
            self.parked = parked.map(|parked| (time, parked));
        }
        self.is_stopped = true;
        self.session.stop();
    }

    /// Its program is gone, and its process id may be another's.
    pub fn retire(&mut self, maps: &mut DotnetMaps) {
        self.end(now());
        self.session.stop();
        self.heap.retire(self.pid, maps);
    }

    pub fn push(&mut self, mut sample: Waiting, maps: &mut DotnetMaps) {
        sample.sample.time = self.clock.to_process(sample.sample.time);
        if let Some(heap) = self.heap.found() {
            heap.learn_from(sample.for_heap(), self.joiner.code(), maps);
        }
        self.waiting_words += sample.size();
        self.waiting.push_back(sample);
    }

    /// Takes the session's news, and joins the samples that need wait no longer at `now`.
    pub fn advance(&mut self, now: u64, maps: &mut DotnetMaps, output: &mut Output) {
        let now = self.clock.to_process(now);
        self.session.bytes_elsewhere = self.places.bytes_of_long_names();
        self.session.poll(&mut self.joiner);
        let code = self.joiner.code();
        let reads_heap = self.stacks == Stacks::Logical && !self.session.has_records();
        if let Some(major) = self.session.major().filter(|_| reads_heap) {
            let (pid, root, deployment) = (self.pid, &self.root, self.deployment);
            self.heap.look(
                Subject {
                    pid,
                    root,
                    deployment,
                    major,
                    code,
                },
                maps,
            );
        }
        let delay = match () {
            () if self.session.has_ended() || self.has_records() => 0,
            () if self.session.expects_rundown() => PATIENCE,
            () => EVENT_DELAY,
        };
        self.release(now.saturating_sub(delay), maps, &mut output.samples);
        let has_awaits = self.session.has_records() || self.session.tasks.has_begun();
        let (mut joined, work) = (Vec::new(), has_awaits.then(Stopwatch::start));
        self.joiner.advance(now, |it| joined.push(it));
        // A stream that is not read would look silent.
        let is_current = !self.session.expects_rundown() && !self.session.is_held_back();
        if is_current || self.session.tasks.is_full() {
            self.session.tasks.advance(now, self.joiner.code());
        }
        work.into_iter().for_each(|it| self.session.charge(it));
        self.take_joined(joined, output);
        if now.saturating_sub(self.waits_taken) > TIME_BETWEEN_TAKINGS {
            self.waits_taken = now;
            self.take_waits(output);
        }
        output.before.append(&mut self.places.news);
        // Once the process has gone, its assemblies may not open again.
        if self.places.are_many() && !target::has_ended(self.pid) {
            let old = std::mem::replace(&mut self.places, Places::new(self.pid, &self.root));
            output.after.push(old.farewell());
        }
        if now.saturating_sub(self.cleaned) > TIME_BETWEEN_CLEANINGS {
            self.cleaned = now;
            self.joiner
                .code_mut()
                .forget_before(now.saturating_sub(TIME_BETWEEN_CLEANINGS));
        }
    }

    /// Joins all that waits. The session has ended.
    pub fn finish(mut self, maps: &mut DotnetMaps, output: &mut Output) {
        self.release(u64::MAX, maps, &mut output.samples);
        let mut joined = Vec::new();
        self.joiner.finish(|it| joined.push(it));
        self.take_joined(joined, output);
        self.joiner.finish_waits(self.is_stopped);
        let parked = self.parked.as_ref().map(|(time, parked)| (*time, parked));
        self.session.tasks.finish(parked, self.joiner.code());
        self.take_waits(output);
        self.places
            .describe(self.pid.0, self.joiner.code(), GcMode::of(self.pid.0));
        output.before.append(&mut self.places.news);
        output.counts.add(self.counts());
        output.after.push(self.places.farewell());
    }

    pub fn counts(&self) -> DotnetCounts {
        let mut counts = self.session.counts(&self.joiner);
        let parked = self.parked.as_ref().map(|it| &it.1);
        counts.add(waits::counts(&self.session.tasks, parked));
        counts
    }

    fn take_joined(&mut self, joined: Vec<Joined<Waiting>>, output: &mut Output) {
        let done = |it| Waiting::joined_by_records(it, self.joiner.code(), &mut self.places);
        output.samples.extend(joined.into_iter().map(done));
    }

    fn take_waits(&mut self, output: &mut Output) {
        for interval in [self.session.tasks.take(), self.joiner.take_waits()]
            .into_iter()
            .flatten()
        {
            let placed = waits::placed(interval, self.joiner.code(), &mut self.places);
            output.samples.push(waits::done(&self.process, placed));
        }
    }

    fn has_records(&self) -> bool {
        self.stacks == Stacks::Logical && self.session.has_records()
    }

    /// Moves on the samples up to `time`, and any that there is no room for.
    fn release(&mut self, time: u64, maps: &mut DotnetMaps, done: &mut Vec<Done>) {
        while let Some(first) = self.waiting.front() {
            if first.sample.time > time
                && self.waiting_words <= allowance::items(MAX_WAITING_WORDS, 8)
            {
                break;
            }
            self.waiting_words -= first.size();
            let sample = self.waiting.pop_front().expect("it has a front");
            if self.has_records() {
                self.joiner.push_sample(sample.for_records());
                continue;
            }
            let code = self.joiner.code();
            done.push(match self.heap.found() {
                Some(heap) => {
                    let joined = heap.join(sample.for_heap(), code, maps);
                    sample.joined_by_heap(joined, code, &mut self.places)
                }
                None => sample.unjoined(code, &mut self.places),
            });
        }
    }
}
