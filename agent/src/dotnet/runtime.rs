//! One running runtime: its session, its code, and the samples that wait for them.

use std::collections::VecDeque;
use std::sync::Arc;

use awaitscope_dotnet::assembly::Deployment;
use awaitscope_dotnet::async_profiler::Joiner;
use awaitscope_dotnet::ipc::GcMode;
use awaitscope_ebpf::{DotnetMaps, Pid};
use awaitscope_proc::{ClockOffset, Proc};

use super::Output;
use super::heap::{HeapSearch, Subject};
use super::places::Places;
use super::sample::{Done, Waiting};
use super::session::Session;
use crate::cli::Stacks;
use crate::target::Root;

const MILLISECOND: u64 = 1_000_000;
/// The runtime sends its events every 100 ms.
const EVENT_DELAY: u64 = 400 * MILLISECOND;
/// How long a sample waits for a rundown.
const PATIENCE: u64 = 20_000 * MILLISECOND;
/// 32 MiB. Past this, the oldest samples are joined with what is known.
const MAX_WAITING_WORDS: usize = 4 << 20;
const TIME_BETWEEN_CLEANINGS: u64 = 60_000 * MILLISECOND;

pub struct Runtime {
    pid: Pid,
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
}

impl Runtime {
    pub fn new(pid: Pid, deployment: Deployment, stacks: Stacks, session: Session) -> Self {
        let root = Arc::new(Root::of(pid));
        Self {
            pid,
            session,
            places: Places::new(pid, &root),
            root,
            deployment,
            stacks,
            clock: Proc(pid.0).clock_offset(),
            joiner: Joiner::default(),
            heap: HeapSearch::Looking(None),
            waiting: VecDeque::new(),
            waiting_words: 0,
            cleaned: 0,
        }
    }

    /// Whether waiting longer would not make the next sample any better.
    pub fn is_ready(&self) -> bool {
        !self.session.expects_rundown()
    }

    /// Its program is gone, and its process id may be another's.
    pub fn retire(&mut self, maps: &mut DotnetMaps) {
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
        self.joiner.advance(now, |joined| {
            output
                .samples
                .push(Waiting::joined_by_records(joined, &mut self.places))
        });
        output.before.append(&mut self.places.news);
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
        self.joiner.finish(|joined| {
            output
                .samples
                .push(Waiting::joined_by_records(joined, &mut self.places))
        });
        self.places
            .describe(self.pid.0, self.joiner.code(), GcMode::of(self.pid.0));
        output.before.append(&mut self.places.news);
        output.counts.add(self.session.counts(&self.joiner));
        output.after.push(self.places.farewell());
    }

    fn has_records(&self) -> bool {
        self.stacks == Stacks::Logical && self.session.has_records()
    }

    /// Moves on the samples up to `time`, and any that there is no room for.
    fn release(&mut self, time: u64, maps: &mut DotnetMaps, done: &mut Vec<Done>) {
        while let Some(first) = self.waiting.front() {
            if first.sample.time > time && self.waiting_words <= MAX_WAITING_WORDS {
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
