//! One process whose events are saved: when to look for its rings and its runtime, and its ids.

use std::time::{Duration, Instant};

use awaitscope_ebpf::Pid;
use awaitscope_proc::{ClockOffset, Proc, Status};
use rustc_hash::{FxHashMap, FxHashSet};

use super::format::{Program, ThreadIds, Tick};
use super::ring::{Reading, SavedRing, Share};
use super::runtime::SavedRuntime;
use crate::capture::{MAX_RINGS, mapped_rings, open_own, too_many_rings};
use crate::dotnet::Recognition;
use crate::dotnet::session::Sessions;
use crate::stats::{DotnetCounts, RingLosses};
use crate::{console, target};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// Nothing tells of an exec or of a library that is loaded, so the search never ends.
const LAST_PAUSE: Duration = Duration::from_millis(250);
/// To read one's ids, in the unit of an allowance.
const WORK_PER_THREAD: usize = 20_000;

/// What all processes work with.
pub struct Shared {
    pub sessions: Sessions,
    pub wants_rings: bool,
    /// A child has its parent's ring for a moment after a fork, and not every ring names its process.
    pub taken: FxHashSet<u64>,
    pub programs: u32,
    pub rings: u32,
    /// Of the rings and the runtimes that are gone.
    pub losses: RingLosses,
    pub dotnet: DotnetCounts,
}

pub struct Process {
    pid: Pid,
    start: Option<u64>,
    /// What the file says of it, once it has a ring or a runtime.
    program: Option<Program>,
    last_look: Option<Instant>,
    pause: Duration,
    /// The inodes of the rings that cannot be used.
    refused: Vec<u64>,
    rings: Vec<SavedRing>,
    share: Share,
    runtime: Option<SavedRuntime>,
    /// What it ran when it was last searched for a runtime.
    executable: Option<std::path::PathBuf>,
    recognition: Recognition,
    /// The own ids that have been saved, by ours.
    threads: FxHashMap<u32, u32>,
    has_ended: bool,
}

impl Process {
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            start: Proc(pid.0).start_ticks().ok(),
            program: None,
            last_look: None,
            pause: FIRST_PAUSE,
            refused: Vec::new(),
            rings: Vec::new(),
            share: Share::new(pid),
            runtime: None,
            executable: None,
            recognition: Recognition::default(),
            threads: FxHashMap::default(),
            has_ended: false,
        }
    }

    /// Whether a runtime still owes the list of its code.
    pub fn is_preparing(&self) -> bool {
        (self.runtime.as_ref()).is_some_and(|it| it.session.expects_rundown())
    }

    /// Whether nothing more will come.
    pub fn is_over(&self) -> bool {
        self.has_ended && self.rings.is_empty() && self.runtime.is_none()
    }

    /// Saves what is new in `tick`.
    pub fn read(&mut self, shared: &mut Shared, tick: &mut Tick, reading: &mut Reading) {
        let has_ended = self.has_ended;
        self.share.allowance.refill();
        self.share.allowance.is_last = has_ended;
        if has_ended {
            // A tick after their last records, which hold until that one's time.
            self.close_rings(|_| true, shared, tick);
        } else if (self.last_look).is_none_or(|last| last.elapsed() >= self.pause) {
            self.look(shared, tick);
        }
        for ring in &mut self.rings {
            ring.read(tick, reading, &mut self.share);
            ring.renew(tick);
        }
        let is_new = |own: u32| !self.threads.values().any(|&known| known == own);
        if reading.synced.drain(..).any(is_new) {
            // It may have the id of one that has ended.
            self.threads.clear();
            self.save_threads(tick);
            (self.share.allowance).spend(self.threads.len() * WORK_PER_THREAD);
        }
        if let (Some(runtime), Some(program)) = (&mut self.runtime, &self.program) {
            let now = ClockOffset(program.clock_offset).to_process(tick.time);
            runtime.read(program.number, now, tick);
            if runtime.session.has_ended() {
                shared.dotnet.add(runtime.counts());
                self.runtime = None;
            }
        }
    }

    /// The next reading lets go of its rings. Its runtime is read until it has sent all.
    pub fn end(&mut self) {
        self.has_ended = true;
        if let Some(runtime) = &mut self.runtime {
            runtime.session.stop();
        }
    }

    /// Adds what its rings have lost so far, and what its runtime has sent.
    pub fn count(&self, losses: &mut RingLosses, dotnet: &mut DotnetCounts) {
        self.rings.iter().for_each(|ring| ring.count_losses(losses));
        if let Some(runtime) = &self.runtime {
            dotnet.add(runtime.counts());
        }
    }

    fn look(&mut self, shared: &mut Shared, tick: &mut Tick) {
        self.last_look = Some(Instant::now());
        self.pause = (self.pause * 3 / 2).min(LAST_PAUSE);
        if target::has_ended(self.pid) || Proc(self.pid.0).start_ticks().ok() != self.start {
            return self.end();
        }
        let executable = Proc(self.pid.0).link("exe").ok();
        if executable != self.executable {
            (self.executable, self.pause) = (executable, FIRST_PAUSE);
            self.recognition = Recognition::default();
        }
        if shared.wants_rings {
            self.look_for_rings(shared, tick);
        }
        self.look_for_runtime(shared, tick);
        if self.runtime.is_some() {
            self.save_threads(tick);
        }
    }

    fn look_for_rings(&mut self, shared: &mut Shared, tick: &mut Tick) {
        let pid = self.pid;
        let mapped = Vec::from_iter(mapped_rings(pid).take(MAX_RINGS + 1));
        // An exec has taken these. Those of a process that has just ended are still to be read.
        if !target::has_ended(pid) {
            let is_gone = |inode| mapped.iter().all(|it| it.file.inode != inode);
            self.close_rings(is_gone, shared, tick);
        }
        for mapped in mapped {
            let inode = mapped.file.inode;
            if shared.taken.contains(&inode) || self.refused.contains(&inode) {
                continue;
            }
            let file = match self.rings.len() + self.refused.len() {
                ..MAX_RINGS => open_own(pid, &mapped),
                MAX_RINGS => Err(too_many_rings()),
                _ => break,
            };
            let ring = file.transpose().map(|file| {
                let program = self.describe(shared, tick);
                SavedRing::new(shared.rings, program, file?, tick)
            });
            match ring {
                None => {}
                Some(Ok(ring)) => {
                    if !ring.has_lease() {
                        console::warn(format_args!(
                            "another awaitscope reads the ring of process {pid}, and until that ends no events of it are saved; stop the other"
                        ));
                    }
                    shared.rings += 1;
                    shared.taken.insert(inode);
                    self.rings.push(ring);
                }
                Some(Err(error)) => {
                    self.refused.push(inode);
                    console::warn(format_args!(
                        "process {pid} gets no async callers: {error:#}"
                    ));
                }
            }
        }
    }

    fn close_rings(&mut self, is_gone: impl Fn(u64) -> bool, shared: &mut Shared, tick: &mut Tick) {
        for mut ring in self.rings.extract_if(.., |ring| is_gone(ring.inode())) {
            ring.read(tick, &mut Reading::default(), &mut self.share);
            ring.give_up(tick);
            ring.count_losses(&mut shared.losses);
            shared.taken.remove(&ring.inode());
        }
    }

    fn look_for_runtime(&mut self, shared: &mut Shared, tick: &mut Tick) {
        if self.recognition.is_found() || self.runtime.is_some() {
            return;
        }
        for region in target::regions(self.pid).unwrap_or_default() {
            self.recognition.note(&region.mapped);
        }
        if self.recognition.deployment(self.pid).is_some() {
            self.describe(shared, tick);
            self.runtime = Some(SavedRuntime::new(shared.sessions.start(self.pid)));
        }
    }

    /// Returns its number in the file.
    fn describe(&mut self, shared: &mut Shared, tick: &mut Tick) -> u32 {
        let process = Proc(self.pid.0);
        let program = self.program.get_or_insert_with(|| {
            let program = Program {
                number: shared.programs,
                pid: self.pid.0,
                name: target::name(self.pid),
                clock_offset: process.clock_offset().0,
                has_own_ids: (process.status()).is_ok_and(|it| it.numbers("NSpid").len() > 1),
            };
            shared.programs += 1;
            tick.programs.push(program.clone());
            program
        });
        program.number
    }

    fn save_threads(&mut self, tick: &mut Tick) {
        let Some(program) = self.program.as_ref().filter(|it| it.has_own_ids) else {
            return;
        };
        let living = FxHashSet::from_iter(Proc(self.pid.0).threads());
        self.threads.retain(|seen, _| living.contains(seen));
        for seen in living {
            if self.threads.contains_key(&seen) {
                continue;
            }
            let status = std::fs::read(format!("/proc/{}/task/{seen}/status", self.pid));
            let own = status
                .ok()
                .and_then(|it| Status::from(it).numbers("NSpid").pop());
            if let Some(own) = own {
                self.threads.insert(seen, own);
                let program = program.number;
                tick.threads.push(ThreadIds { program, seen, own });
            }
        }
    }
}
