//! .NET processes, as the capture thread sees them.
//!
//! **Strategy.** A process that maps a runtime gets a diagnostics session, whose events tell of its
//! code. They come late, so each sample waits for them with a copy of what was mapped at its frames.
//! Then it is joined: on .NET 8 to 10 with what the sampler read from the heap, from 11 on with the
//! async profiler's records.
//!
//! **Assumptions.** Events reach the agent within 400 ms.
//!
//! **Gaps.** Without a session, JIT code has no names and no sample has callers.

mod heap;
mod places;
mod recognition;
mod runtime;
mod sample;
pub mod session;
pub mod waits;

use std::time::{Duration, Instant};

use awaitscope_ebpf::{DotnetMaps, Pid, now};
use rustc_hash::FxHashMap;

pub use self::heap::{ProcessFiles, Subject};
pub use self::places::Places;
pub use self::recognition::{Recognition, globals, is_assembly, is_code_heap};
pub use self::runtime::EVENT_DELAY;
use self::runtime::Runtime;
pub use self::sample::{Away, Done, Waiting, runs_task};
use self::session::Sessions;
use crate::cli::{Mode, Stacks};
use crate::naming::Message;
use crate::profile::ProcessLabel;
use crate::stats::DotnetCounts;
use crate::target;

/// A large app's rundown takes about a second. One that hangs must not hold up the recording.
pub const LONGEST_PREPARATION: Duration = Duration::from_secs(3);
/// Each new session costs the app a rundown, and a socket that is turned off never comes.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(5);

/// Samples, and what the naming thread must be told before and after them.
#[derive(Default)]
pub struct Output {
    pub before: Vec<Message>,
    pub samples: Vec<Done>,
    pub after: Vec<Message>,
    /// Of the runtimes that have ended.
    pub counts: DotnetCounts,
}

/// All runtimes of a capture.
pub struct Runtimes {
    mode: Mode,
    stacks: Stacks,
    maps: DotnetMaps,
    sessions: Sessions,
    running: FxHashMap<Pid, Runtime>,
    /// Their programs have ended, but their last events may still come.
    retired: Vec<Runtime>,
    /// For each that has broken: when it was last given up, and the pause that follows.
    retries: FxHashMap<Pid, (Instant, Duration)>,
    /// How long [`finish`](Self::finish) waits for last events, beyond the sessions' own limits.
    pub patience_at_end: Duration,
    output: Output,
}

impl Runtimes {
    pub fn new(maps: DotnetMaps, mode: Mode, stacks: Stacks, sessions: Sessions) -> Self {
        Self {
            mode,
            stacks,
            maps,
            sessions,
            running: FxHashMap::default(),
            retired: Vec::new(),
            retries: FxHashMap::default(),
            patience_at_end: Duration::MAX,
            output: Output::default(),
        }
    }

    /// From the first time that `pid` is seen to run .NET, its runtime is followed.
    pub fn add_if_found(&mut self, process: ProcessLabel, recognition: &mut Recognition) {
        let pid = Pid(process.pid);
        let Some(deployment) = recognition.deployment(pid) else {
            return;
        };
        let start = || {
            Runtime::new(
                process,
                deployment,
                self.mode,
                self.stacks,
                self.sessions.start(pid),
            )
        };
        self.running.entry(pid).or_insert_with(start);
    }

    pub fn follows(&self, pid: Pid) -> bool {
        self.running.contains_key(&pid)
    }

    /// Whether any is still being prepared, or sends the async profiler's records.
    pub fn are_busy(&self) -> bool {
        (self.running.values()).any(|it| !it.is_ready() || it.session.has_records())
    }

    /// `pid` has ended, or runs another program.
    pub fn remove(&mut self, pid: Pid) {
        self.retries.remove(&pid);
        self.retire(pid);
    }

    /// Lets go of the runtimes whose broken sessions are due for another try, and returns them.
    pub fn take_broken(&mut self) -> Vec<Pid> {
        let mut due = Vec::new();
        for (&pid, _) in self.running.iter().filter(|it| it.1.session.has_broken()) {
            let first = || (Instant::now(), FIRST_RETRY);
            let (last, pause) = self.retries.entry(pid).or_insert_with(first);
            if last.elapsed() >= *pause {
                (*last, *pause) = (Instant::now(), (*pause * 4).min(LONGEST_RETRY));
                due.push(pid);
            }
        }
        due.iter().for_each(|&pid| self.retire(pid));
        due
    }

    /// After we were stopped, the recording goes on with new sessions.
    fn renew_interrupted(&mut self) {
        let running = self.running.iter_mut();
        let interrupted = running.filter(|it| it.1.session.was_interrupted());
        for (&pid, runtime) in interrupted.filter(|it| !target::has_ended(*it.0)) {
            runtime.retire(&mut self.maps);
            let next = runtime.successor(self.mode, self.sessions.start(pid));
            self.retired.push(std::mem::replace(runtime, next));
        }
    }

    fn retire(&mut self, pid: Pid) {
        if let Some(mut runtime) = self.running.remove(&pid) {
            runtime.retire(&mut self.maps);
            self.retired.push(runtime);
        }
    }

    /// Waits for what the first samples need.
    pub fn prepare(&mut self) {
        let began = Instant::now();
        while !self.running.values().all(Runtime::is_ready) && began.elapsed() < LONGEST_PREPARATION
        {
            std::thread::sleep(POLL);
            self.advance();
        }
        self.running.values_mut().for_each(Runtime::begin);
    }

    /// Takes a sample of a process that it [follows](Self::follows).
    pub fn push(&mut self, sample: Waiting) {
        let runtime = self.running.get_mut(&sample.sample.process);
        runtime
            .expect("the caller has checked")
            .push(sample, &mut self.maps);
    }

    /// The samples that need wait no longer.
    pub fn tick(&mut self) -> Output {
        self.advance();
        self.renew_interrupted();
        std::mem::take(&mut self.output)
    }

    /// Of the runtimes whose counts are in no output yet.
    pub fn counts_so_far(&self) -> DotnetCounts {
        let mut counts = self.output.counts;
        for runtime in self.running.values().chain(&self.retired) {
            counts.add(runtime.counts());
        }
        counts
    }

    /// Ends the sessions. Returns all samples that are left.
    pub fn finish(&mut self) -> Output {
        let end = now();
        self.running
            .values_mut()
            .for_each(|runtime| runtime.end(end));
        self.running.values_mut().for_each(Runtime::stop);
        let began = Instant::now();
        let is_open = |runtime: &Runtime| !runtime.session.has_ended();
        while (!self.retired.is_empty() || self.running.values().any(is_open))
            && began.elapsed() < self.patience_at_end
        {
            std::thread::sleep(POLL);
            self.advance();
        }
        let running = self.running.drain().map(|(_, runtime)| runtime);
        for mut runtime in running.chain(self.retired.drain(..)) {
            runtime.session.give_up();
            runtime.finish(&mut self.maps, &mut self.output);
        }
        std::mem::take(&mut self.output)
    }

    fn advance(&mut self) {
        let now = now();
        for runtime in self.running.values_mut().chain(&mut self.retired) {
            runtime.advance(now, &mut self.maps, &mut self.output);
        }
        for runtime in self
            .retired
            .extract_if(.., |runtime| runtime.session.has_ended())
        {
            runtime.finish(&mut self.maps, &mut self.output);
        }
    }
}
