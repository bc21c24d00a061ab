//! From the sampler's events to joined stacks of addresses. All of it runs on one thread, in the
//! order in which things happened, so each sample meets the mappings and records of its own moment.

mod absences;
mod address_space;
mod allowance;
mod app_ring;
mod blocked;
mod callers;
mod everyone;
mod lanes;
mod lists;
mod lives;
mod modules;
mod opening;
mod precompiled;
mod process;
mod ring_copies;
mod ring_file;
mod ring_search;
mod ring_set;
mod ring_state;
mod samples;
mod source;
mod table_cache;
mod thread_names;
pub mod waits;
mod walks;

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use awaitscope_dotnet::assembly::Bytes;
use awaitscope_ebpf::{Event, Pid, Sampler, Watch, now};
use awaitscope_symbolizer::resident;
use rustc_hash::{FxHashMap, FxHashSet};

use self::absences::Absences;
pub use self::allowance::Allowance;
use self::app_ring::AppRing;
pub use self::app_ring::{losses, trampolines};
use self::blocked::Lookout;
pub use self::everyone::{AsyncCode, Refusal};
pub use self::lanes::{WORK_PER_BYTE, WORK_PER_LANE, WORK_PER_READ};
use self::modules::Modules;
pub use self::modules::{VDSO, own_vdso};
pub use self::precompiled::Precompiled;
use self::process::Process;
pub use self::ring_copies::ChainCopies;
pub use self::ring_file::{RingFile, mapped_rings};
use self::ring_search::Rings;
pub use self::ring_search::{MAX_RINGS, open_own, too_many_rings};
pub use self::ring_state::{Lease, RingState};
use self::thread_names::ThreadNames;
use crate::cli::{Mode, Stacks};
use crate::dotnet::Runtimes;
use crate::naming::{Backlog, Message};
use crate::stats::Stats;
use crate::target;

/// The pause between ticks follows how fast the lanes fill.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Where no lane is read, at a low rate: a tick costs more than a few samples do. An app waits 3 s for one.
const LONGEST_REST: Duration = Duration::from_millis(500);
const PERIODS_IN_A_REST: u32 = 10;
const TIME_BETWEEN_SWEEPS: Duration = Duration::from_secs(1);

/// What all processes work with.
struct Shared {
    sampler: Sampler,
    modules: Modules,
    /// For the naming thread.
    outbox: Vec<Message>,
}

pub struct Capture {
    shared: Shared,
    stacks: Stacks,
    processes: FxHashMap<Pid, Process>,
    /// Those that [`watch_all`](Self::watch_all) has found nothing to watch in.
    passed_over: FxHashSet<Pid>,
    /// See [`take_stirred`](Self::take_stirred).
    stirred: Option<FxHashSet<Pid>>,
    rings: Rings,
    dotnet: Runtimes,
    absences: Absences,
    lookout: Lookout,
    /// Set if samples are told apart by thread.
    thread_names: Option<ThreadNames>,
    /// A sample that was joined also carries its thread's own stack.
    keeps_physical: bool,
    /// For the naming thread, once some absences have ended.
    postponed: Vec<Message>,
    backlog: Backlog,
    /// What the samples in the outbox will add to that.
    unsent_bytes: usize,
    /// The children that this process has made since then are recorded. Earlier ones are its helpers.
    launcher: Option<(Pid, u64)>,
    /// Notices from before this time may be missing.
    end_of_gap: u64,
    pause: Duration,
    /// The longest pause while no lane is read.
    rest: Duration,
    last_sweep: Instant,
    stats: Stats,
}

impl Capture {
    /// Starts the sampler, with nothing to watch yet.
    pub fn new(mut sampler: Sampler, mode: Mode, stacks: Stacks, dotnet: Runtimes) -> Result<Self> {
        resident::limit();
        Bytes::watch_mappings(resident::watch);
        // First, so that no change is missed between reading a process and watching it.
        sampler.start()?;
        Ok(Self {
            shared: Shared {
                sampler,
                modules: Modules::default(),
                outbox: Vec::new(),
            },
            stacks,
            processes: FxHashMap::default(),
            passed_over: FxHashSet::default(),
            stirred: None,
            rings: Rings::new(mode),
            dotnet,
            absences: Absences::default(),
            lookout: Lookout::default(),
            thread_names: None,
            keeps_physical: true,
            postponed: Vec::new(),
            backlog: Backlog::default(),
            unsent_bytes: 0,
            launcher: None,
            end_of_gap: 0,
            pause: SHORTEST_PAUSE,
            rest: LONGEST_PAUSE,
            last_sweep: Instant::now(),
            stats: Stats::new(mode),
        })
    }

    /// Samples that do not fit in there are lost.
    pub fn mind(&mut self, backlog: Backlog) {
        self.backlog = backlog;
    }

    pub fn name_threads(&mut self) {
        self.thread_names = Some(ThreadNames::default());
    }

    /// Lets ticks be rarer, if samples come only once in `period`.
    pub fn rest_between_samples(&mut self, period: Duration) {
        if !self.rings.mode.has_waits() {
            self.rest = (period * PERIODS_IN_A_REST).clamp(LONGEST_PAUSE, LONGEST_REST);
        }
    }

    /// The samples from now on go into a new profile.
    pub fn renew_profile(&mut self) {
        for process in self.processes.values_mut() {
            process.ring.forget_callers();
        }
    }

    pub fn omit_physical_stacks(&mut self) {
        self.keeps_physical = false;
    }

    /// Gets ready for all `targets`, then starts to sample them at once. Each has its exit handle.
    pub fn attach<'a>(
        &mut self,
        targets: impl Iterator<Item = (Pid, BorrowedFd<'a>)>,
    ) -> Result<()> {
        for (pid, exit) in targets {
            // The handle vouches for the id until here, and the sampler from here on.
            self.shared.sampler.watch(pid, Watch::Nothing)?;
            let mut process = Process::new(pid, Watch::Process, now());
            let has_code = !target::wait_readable(exit, Duration::ZERO)
                && (process.read(&mut self.shared))
                    .map_err(|error| target::unreadable(pid, &error))?;
            ensure!(has_code, target::without_user_code(pid));
            self.dotnet
                .add_if_found(process.label(), &mut process.dotnet);
            process.prepare(&mut self.shared);
            self.processes.insert(pid, process);
        }
        self.dotnet.prepare();
        // Code may have been loaded meanwhile, not least for .NET's sessions.
        self.take_events();
        for process in self.processes.values_mut() {
            if self.stacks == Stacks::Logical && process.has_its_id(&self.shared) {
                process.ring.look(process.pid, &mut self.rings);
            }
            (self.shared.sampler).set_managed(process.pid, self.dotnet.follows(process.pid));
            process.publish(&mut self.shared);
        }
        self.take_first_look();
        Ok(())
    }

    /// Records the children that this process starts from now on. The first will run `program`.
    pub fn follow_children(&mut self, program: Option<&Path>) -> Result<()> {
        let Shared {
            sampler,
            modules,
            outbox,
        } = &mut self.shared;
        if let Some(program) = program {
            let file = awaitscope_proc::files::open_named(program);
            let module = modules.add(file.as_ref(), program, &Arc::default(), outbox);
            module.compile(sampler.pool());
        }
        let own = Pid(std::process::id());
        self.launcher = Some((own, now()));
        Ok(sampler.watch(own, Watch::Descendants)?)
    }

    /// Waits until it is time for a tick, one of `others` is readable, or `most` has passed.
    pub fn wait(&mut self, most: Duration, others: &[BorrowedFd<'_>]) {
        self.shared.sampler.wait(self.pause.min(most), others);
    }

    /// Takes all that has happened. Returns the work for the naming thread.
    pub fn tick(&mut self) -> Vec<Message> {
        let processes = self.processes.values_mut();
        for ring in processes.filter_map(|process| process.ring.found()) {
            ring.before_samples();
        }
        self.take_events();
        self.tend_processes();
        self.find_async_code();
        self.look_for_sleepers();
        self.pass_on_waits();
        let joined = self.dotnet.tick();
        self.pass_on_all(joined);
        if self.last_sweep.elapsed() > TIME_BETWEEN_SWEEPS {
            self.last_sweep = Instant::now();
            self.sweep();
            self.thread_names.iter_mut().for_each(|it| it.sweep(now()));
            self.shared.outbox.append(&mut self.postponed);
            self.stats.take_counters(self.shared.sampler.counters());
        }
        self.keep_names_in_use();
        self.unsent_bytes = 0;
        std::mem::take(&mut self.shared.outbox)
    }

    /// Stops sampling and lets go of the apps. Returns the last work for the naming thread.
    pub fn finish(mut self) -> (Vec<Message>, Stats) {
        self.take_last_look();
        let stop = now();
        self.shared.sampler.stop();
        self.end_waits();
        let mut last = self.tick();
        self.end_absences(stop);
        let joined = self.dotnet.finish();
        self.pass_on_all(joined);
        let counters = self.shared.sampler.counters();
        self.absences
            .count_losses(&counters, true, &mut self.stats.waits);
        last.append(&mut self.shared.outbox);
        last.append(&mut self.postponed);
        for process in self.processes.values_mut() {
            process.ring.detach(&mut self.rings);
            last.extend(process.mounts.take().map(Message::MountsGone));
        }
        self.stats.rings = self.rings.losses;
        self.stats.take_counters(self.shared.sampler.counters());
        (last, self.stats)
    }

    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    /// With what only the end adds to [`stats`](Self::stats).
    pub fn stats_so_far(&self) -> Stats {
        let (mut stats, counters) = (self.stats.clone(), self.shared.sampler.counters());
        self.absences
            .count_losses(&counters, false, &mut stats.waits);
        stats.take_counters(counters);
        stats.add_dotnet(self.dotnet.counts_so_far());
        stats.rings = self.rings.losses;
        for ring in self.processes.values().flat_map(|it| it.ring.rings()) {
            ring.count_losses(&mut stats.rings);
            ring.count_lost_waits(&mut stats.waits);
        }
        stats
    }

    fn take_events(&mut self) {
        for event in self.shared.sampler.drain() {
            match event {
                Event::Sample(sample) => self.take_sample(sample),
                Event::Returned(absence, time) => {
                    let stack = self.absences.returned(absence, time);
                    self.pass_on_absences(stack);
                }
                Event::Notice(notice) => self.take_notice(notice),
                Event::NoticesLost(_) => self.read_all_anew(),
                Event::Throttled(_) => self.stats.throttles += 1,
                Event::CpuStarted(unsampled) => {
                    let unsampled = Duration::from_nanos(unsampled.end - unsampled.start);
                    self.stats.cpus_started += 1;
                    self.stats.unsampled_seconds += unsampled.as_secs_f64();
                }
            }
        }
    }

    fn tend_processes(&mut self) {
        let (mut fullest, mut is_busy) = (0.0_f64, self.dotnet.are_busy());
        for process in self.processes.values_mut() {
            if let Some(ring) = process.ring.found() {
                fullest = fullest.max(ring.after_samples());
                process.changed |= ring.renew();
                is_busy |= ring.rings().any(AppRing::has_records);
            }
            if process.changed && process.was_sampled() {
                process.publish(&mut self.shared);
            }
        }
        if fullest > 0.25 {
            self.pause = (self.pause / 4).max(SHORTEST_PAUSE);
        } else if fullest < 0.1 {
            let longest = if is_busy { LONGEST_PAUSE } else { self.rest };
            self.pause = (self.pause * 3 / 2).min(longest);
        }
    }
}
