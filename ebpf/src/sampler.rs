//! Loads the programs, tells them what to watch, and collects what they send.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use aya::maps::{HashMap, Map, MapData, PerCpuArray};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zerocopy::IntoBytes;

use crate::abi::{self, Counters};
use crate::buffer::Buffer;
use crate::loader::Loader;
use crate::machine::address_mask;
use crate::messages::Assembler;
use crate::segments::Segments;
use crate::sizes::Sizes;
use crate::switches::Switches;
use crate::timers::{Timers, online_cpus};
use crate::{
    AbsenceId, DotnetMaps, Event, Image, MappingList, Pid, Pool, SamplerError, attach, now,
    preflight,
};

/// `BPF_EXIST`: an entry that the fork program has dropped stays dropped.
const UPDATE_ONLY: u64 = 2;
/// Notices come from the whole machine, so they end a wait at most once in so many periods of the
/// clock. No more samples of a CPU can meet outdated mappings.
const PERIODS_BETWEEN_NOTICES: u32 = 4;
/// But no oftener than this, which also holds without a clock and while children are followed.
const SHORTEST_TIME_BETWEEN_NOTICES: Duration = Duration::from_millis(4);

/// How to sample.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Samples per second of CPU time. Not 0. With `None`, no CPU is interrupted.
    pub frequency: Option<u32>,
    /// Also sample threads as they leave the CPU inside async code.
    pub switches: bool,
    /// Go on even on a kernel that is known to lock up.
    pub allow_unsafe_kernel: bool,
}

/// What to sample of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// Nothing yet. It only shows when its id passes to another process.
    Nothing,
    /// All its threads, present and future.
    Process,
    /// Those, and all its future descendants.
    Family,
    /// Its future descendants alone, from their first `exec` on.
    Descendants,
}

/// Where an app has its ring.
#[derive(Clone, Copy, Debug, Default)]
pub struct RingLocation {
    /// The address in the app, or 0.
    pub address: u64,
    /// The control word of this agent's lease, or 0.
    pub lease: u64,
}

/// What the BPF program needs to know of a process.
#[derive(Clone, Copy, Debug)]
pub struct Description<'a> {
    /// What to sample.
    pub watch: Watch,
    /// The program that this describes, or `None` for whichever runs at the next sample.
    pub image: Option<Image>,
    /// Comes back in each sample. Not 0.
    pub serial: u32,
    /// Its code.
    pub mappings: &'a MappingList,
    /// Its ring.
    pub ring: RingLocation,
}

/// The loaded programs. Dropping it, or the end of this process, leaves nothing in the kernel.
pub struct Sampler {
    timers: Timers,
    switches: Option<Switches>,
    /// The processes that run .NET.
    managed: HashSet<Pid>,
    messages: Buffer,
    processes: HashMap<MapData, u32, abi::Process>,
    counters: PerCpuArray<MapData, Counters>,
    pool: Pool,
    assembler: Assembler,
    /// Events that earlier ones of another CPU or buffer may still overtake.
    held_back: Vec<Event>,
    running: bool,
    /// When notices were last taken.
    last_notice: Instant,
    time_between_notices: Duration,
    _forks: OwnedFd,
}

impl Sampler {
    /// Loads and attaches the programs. No sample is taken before [`start`](Self::start).
    pub fn load(options: &Options) -> Result<(Self, DotnetMaps), SamplerError> {
        preflight::check(options)?;
        Self::load_checked(options).map_err(preflight::explain)
    }

    fn load_checked(options: &Options) -> Result<(Self, DotnetMaps), SamplerError> {
        let cpus = online_cpus().map_err(SamplerError::at("list the CPUs"))?;
        let namespace = std::fs::metadata("/proc/self/ns/pid");
        let namespace = namespace
            .map_err(SamplerError::at("read /proc/self"))?
            .ino() as u32;
        let (sizes, mask) = (Sizes::new(options, cpus.len()), address_mask());
        let constants = [
            ("agent_namespace", namespace.as_bytes()),
            ("address_mask", mask.as_bytes()),
        ];
        let loader = Loader::new(&constants, options.switches, |name, map| {
            sizes.adjust(name, map)
        })?;
        let forks = attach::to_tracepoint(&loader, "follow_fork", c"sched_process_fork")
            .map_err(SamplerError::at("attach to forks"))?;
        let sampler = Self {
            timers: attach::to_timers(&loader, &cpus, options.frequency)?,
            switches: (options.switches.then(|| Switches::attach(&loader))).transpose()?,
            managed: HashSet::new(),
            messages: Buffer::open(loader.descriptor("messages")?, sizes.buffer_bytes as usize)
                .map_err(SamplerError::at("map samples"))?,
            processes: loader.map("processes", Map::HashMap)?,
            counters: loader.map("counters", Map::PerCpuArray)?,
            pool: Pool::new(Some(Segments::new(loader.descriptor("pool")?)))
                .map_err(SamplerError::at("map the unwind tables"))?,
            assembler: Assembler::default(),
            held_back: Vec::new(),
            running: false,
            last_notice: Instant::now(),
            time_between_notices: (options.frequency)
                .and_then(|hertz| {
                    Duration::from_secs(PERIODS_BETWEEN_NOTICES.into()).checked_div(hertz)
                })
                .unwrap_or_default()
                .max(SHORTEST_TIME_BETWEEN_NOTICES),
            _forks: forks,
        };
        Ok((sampler, DotnetMaps::open(&loader)?))
    }

    /// Starts the samples and the notices.
    pub fn start(&mut self) -> Result<(), SamplerError> {
        self.running = true;
        let started = self.timers.start();
        started.map_err(SamplerError::at("start the CPU clock"))
    }

    /// Stops them. The next [`drain`](Self::drain) gives all that is left.
    pub fn stop(&mut self) {
        self.running = false;
        self.switches.iter_mut().for_each(Switches::stop);
        self.timers.stop(&mut self.held_back);
    }

    /// Adds a process. Until it is published, its walks are unfinished.
    pub fn watch(&mut self, process: Pid, watch: Watch) -> Result<(), SamplerError> {
        if flags(watch) & abi::PROCESS_FOLLOWED != 0 {
            self.time_between_notices = SHORTEST_TIME_BETWEEN_NOTICES;
        }
        let entry = abi::Process {
            flags: flags(watch),
            ..Default::default()
        };
        let added = self.processes.insert(process.0, entry, 0);
        added.map_err(SamplerError::at("watch another process"))
    }

    /// Describes a watched process anew. The pool must keep the mappings until the next time.
    pub fn publish(&mut self, process: Pid, description: &Description<'_>) {
        let (mappings, mapping_count) = description.mappings.index_and_count();
        let managed = u32::from(self.managed.contains(&process)) * abi::PROCESS_MANAGED;
        let entry = abi::Process {
            flags: flags(description.watch) | managed,
            serial: description.serial,
            image: description.image.map_or(0, |image| image.0),
            mappings,
            mapping_count,
            ring: description.ring.address,
            lease: description.ring.lease,
            // Each such hasher has new keys.
            salt: RandomState::new().hash_one(process),
        };
        // It fails only for a process that is no longer watched.
        let _ = self.processes.insert(process.0, entry, UPDATE_ONLY);
    }

    /// Says for the next [`publish`](Self::publish) whether `process` runs .NET, where any thread may
    /// be in async code. Returns whether that is news.
    pub fn set_managed(&mut self, process: Pid, is_managed: bool) -> bool {
        match is_managed {
            true => self.managed.insert(process),
            false => self.managed.remove(&process),
        }
    }

    /// Whether `process` is watched, and was not published with a ring or as managed.
    pub fn lacks_async_code(&self, process: Pid) -> bool {
        let entry = self.processes.get(&process.0, 0);
        entry.is_ok_and(|entry| entry.ring == 0 && entry.flags & abi::PROCESS_MANAGED == 0)
    }

    /// Samples the threads that are off the CPU, if no sample has told of that or it is wanted
    /// `again`. The next drain has the samples. Returns how many long absences ended too soon.
    pub fn sample_sleepers(
        &mut self,
        again: impl Fn(AbsenceId) -> bool,
    ) -> Result<u64, SamplerError> {
        let Some(switches) = &self.switches else {
            return Ok(0);
        };
        let found = switches.sample_sleepers(&self.pool, again)?;
        self.held_back
            .extend(found.samples.into_iter().map(Event::Sample));
        Ok(found.missed)
    }

    /// Whether the thread has not come back yet, or had not by the [`stop`](Self::stop).
    pub fn lasts(&self, absence: AbsenceId) -> bool {
        self.switches.as_ref().is_some_and(|it| it.lasts(absence))
    }

    /// Stops watching a process.
    pub fn forget(&mut self, process: Pid) {
        self.managed.remove(&process);
        // It fails only for a process that is no longer watched.
        let _ = self.processes.remove(&process.0);
    }

    /// Whether `process` is watched, and no other has taken its id since `time`.
    pub fn is_unchanged_since(&self, process: Pid, time: u64) -> bool {
        let entry = self.processes.get(&process.0, 0);
        entry.is_ok_and(|entry| !Image(entry.image).is_born_after(time))
    }

    /// The watched processes, descendants included.
    pub fn watched(&self) -> Vec<Pid> {
        self.processes.keys().flatten().map(Pid).collect()
    }

    /// Where tables and mapping lists go.
    pub fn pool(&mut self) -> &mut Pool {
        &mut self.pool
    }

    /// Waits until something is urgent, one of `others` is readable, or `timeout` has passed.
    ///
    /// A notice is urgent: until it is taken, new code may be walked by the rules of what it
    /// replaced, and a short process may take its files with it.
    pub fn wait(&mut self, timeout: Duration, others: &[BorrowedFd<'_>]) {
        let all = (others.iter().copied())
            .chain([self.messages.as_fd()])
            .chain(self.timers.handles());
        let readable = |file| PollFd::from_borrowed_fd(file, PollFlags::IN);
        let mut all: Vec<_> = all.map(readable).collect();
        // A signal ends the wait early, which is what its sender wants.
        let times_out = |files: &mut [PollFd<'_>], time| {
            poll(files, Timespec::try_from(time).ok().as_ref()) == Ok(0)
        };
        let first_timer = others.len() + 1;
        let deaf = (self.time_between_notices).saturating_sub(self.last_notice.elapsed());
        if !deaf.is_zero() && !times_out(&mut all[..first_timer], deaf.min(timeout)) {
            return;
        }
        times_out(&mut all, timeout.saturating_sub(deaf));
        if all[first_timer..].iter().any(|it| !it.revents().is_empty()) {
            self.last_notice = Instant::now();
        }
    }

    /// All that happened before this call and was not yet returned, in order of time.
    pub fn drain(&mut self) -> Vec<Event> {
        self.pool.collect();
        let horizon = if self.running { now() } else { u64::MAX };
        let mut events = std::mem::take(&mut self.held_back);
        (self.messages).read(|message| events.extend(self.assembler.take(message)));
        let without_notices = events.len();
        self.timers.read(&mut events);
        if events.len() > without_notices {
            self.last_notice = Instant::now();
        }
        if self.running {
            self.timers.follow_cpus(&mut events);
        }
        events.sort_by_key(Event::time);
        self.held_back = events.split_off(events.partition_point(|event| event.time() <= horizon));
        events
    }

    /// The totals of all CPUs.
    pub fn counters(&self) -> Counters {
        let mut total = Counters::default();
        for cpu in self.counters.get(&0, 0).iter().flat_map(|all| all.iter()) {
            total.samples += cpu.samples;
            total.samples_lost += cpu.samples_lost;
            total.stacks_copied += cpu.stacks_copied;
            total.children_refused += cpu.children_refused;
            total.nanoseconds += cpu.nanoseconds;
            total.absences_unwalked += cpu.absences_unwalked;
            total.absences_missed += cpu.absences_missed;
            total.absences_unsent += cpu.absences_unsent;
            total.absences_refused += cpu.absences_refused;
        }
        total
    }
}

fn flags(watch: Watch) -> u32 {
    match watch {
        Watch::Nothing => 0,
        Watch::Process => abi::PROCESS_SAMPLED,
        Watch::Family => abi::PROCESS_SAMPLED | abi::PROCESS_FOLLOWED,
        Watch::Descendants => abi::PROCESS_FOLLOWED,
    }
}
