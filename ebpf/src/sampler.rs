//! Loads the programs, tells them what to watch, and collects what they send.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use aya::maps::{HashMap, MapData, PerCpuArray, RingBuf};
use aya::{Ebpf, EbpfLoader};
use perf_event_open_sys::bindings::{PERF_RECORD_LOST, PERF_RECORD_THROTTLE};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};

use crate::abi::{self, Counters};
use crate::attach::{attach_to_timers, follow_forks, map_pool};
use crate::messages::Assembler;
use crate::timer::Timer;
use crate::{
    DotnetMaps, Image, MappingList, Notice, Pid, Pool, Sample, SamplerError, preflight, sideband,
};

/// `BPF_EXIST`: an entry that the fork program has dropped stays dropped.
const UPDATE_ONLY: u64 = 2;

/// How to sample.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Samples per second of CPU time. Not 0.
    pub frequency: u32,
    /// Go on even on a kernel that is known to lock up.
    pub allow_unsafe_kernel: bool,
}

/// What to sample of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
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

/// Something that happened.
#[derive(Debug)]
pub enum Event {
    /// A sample was taken.
    Sample(Sample),
    /// A process changed.
    Notice(Notice),
    /// Notices were lost before this time, so any process may have changed.
    NoticesLost(u64),
    /// At this time the kernel paused one CPU's sampling for a tick, to keep to its rate limit.
    Throttled(u64),
}

impl Event {
    fn time(&self) -> u64 {
        match *self {
            Self::Sample(Sample { time, .. }) | Self::Notice(Notice { time, .. }) => time,
            Self::NoticesLost(time) | Self::Throttled(time) => time,
        }
    }
}

/// The clock of all events: `CLOCK_MONOTONIC`, in nanoseconds.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The loaded programs. Dropping it, or the end of this process, leaves nothing in the kernel.
pub struct Sampler {
    timers: Vec<Timer>,
    messages: RingBuf<MapData>,
    processes: HashMap<MapData, u32, abi::Process>,
    counters: PerCpuArray<MapData, Counters>,
    pool: Pool,
    dotnet: Option<DotnetMaps>,
    assembler: Assembler,
    /// Events that earlier ones of another CPU or buffer may still overtake.
    held_back: Vec<Event>,
    running: bool,
    _programs: Ebpf,
}

impl Sampler {
    /// Loads and attaches the programs. No sample is taken before [`start`](Self::start).
    pub fn load(options: &Options) -> Result<Self, SamplerError> {
        preflight::check(options)?;
        Self::load_checked(options).map_err(|error| preflight::too_old().unwrap_or(error))
    }

    fn load_checked(options: &Options) -> Result<Self, SamplerError> {
        let cpus = aya::util::online_cpus().map_err(|(_, error)| error);
        let cpus = cpus.map_err(SamplerError::at("list the CPUs"))?;
        let namespace = std::fs::metadata("/proc/self/ns/pid");
        let namespace = namespace
            .map_err(SamplerError::at("read /proc/self"))?
            .ino() as u32;
        // Half a second of samples of 1 KiB.
        let buffer_bytes = (cpus.len() as u64 * u64::from(options.frequency) * 512)
            .clamp(4 << 20, 64 << 20)
            .next_power_of_two();
        let mut programs = EbpfLoader::new()
            .override_global("agent_namespace", &namespace, true)
            .map_max_entries("messages", buffer_bytes as u32)
            .load(crate::OBJECT)
            .map_err(SamplerError::at("create BPF maps"))?;
        follow_forks(&mut programs).map_err(SamplerError::at("attach to forks"))?;
        let timers = attach_to_timers(&mut programs, &cpus, options.frequency)?;

        let dotnet = Some(DotnetMaps::take_from(&mut programs));
        let mut map = |name| programs.take_map(name).expect("the object defines it");
        let typed = "the object defines it with this type";
        Ok(Self {
            timers,
            messages: RingBuf::try_from(map("messages"))
                .map_err(SamplerError::at("map samples"))?,
            processes: map("processes").try_into().expect(typed),
            counters: map("counters").try_into().expect(typed),
            pool: map_pool(map("pool")).map_err(SamplerError::at("map the unwind tables"))?,
            dotnet,
            assembler: Assembler::default(),
            held_back: Vec::new(),
            running: false,
            _programs: programs,
        })
    }

    /// Starts the samples and the notices.
    pub fn start(&mut self) -> Result<(), SamplerError> {
        self.running = true;
        let mut timers = self.timers.iter();
        let started = timers.try_for_each(|timer| timer.switch(true));
        started.map_err(SamplerError::at("start the CPU clock"))
    }

    /// Stops them. The next [`drain`](Self::drain) gives all that is left.
    pub fn stop(&mut self) {
        self.running = false;
        for timer in &self.timers {
            // It fails only for a CPU that has gone offline, which takes no samples either.
            let _ = timer.switch(false);
        }
    }

    /// Adds a process. Until it is published, its walks are unfinished.
    pub fn watch(&mut self, process: Pid, watch: Watch) -> Result<(), SamplerError> {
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
        let entry = abi::Process {
            flags: flags(description.watch),
            serial: description.serial,
            image: description.image.map_or(0, |image| image.0),
            mappings,
            mapping_count,
            ring: description.ring.address,
            lease: description.ring.lease,
        };
        // It fails only for a process that is no longer watched.
        let _ = self.processes.insert(process.0, entry, UPDATE_ONLY);
    }

    /// Stops watching a process.
    pub fn forget(&mut self, process: Pid) {
        // It fails only for a process that is no longer watched.
        let _ = self.processes.remove(&process.0);
    }

    /// The watched processes, descendants included.
    pub fn watched(&self) -> Vec<Pid> {
        self.processes.keys().flatten().map(Pid).collect()
    }

    /// Where tables and mapping lists go.
    pub fn pool(&mut self) -> &mut Pool {
        &mut self.pool
    }

    /// The maps for .NET processes, the first time that it is called.
    pub fn take_dotnet_maps(&mut self) -> Option<DotnetMaps> {
        self.dotnet.take()
    }

    /// Waits until something is urgent, one of `others` is readable, or `timeout` has passed.
    pub fn wait(&self, timeout: Duration, others: &[BorrowedFd<'_>]) {
        // SAFETY: the descriptor stays open as long as `self.messages` lives.
        let messages = unsafe { BorrowedFd::borrow_raw(self.messages.as_raw_fd()) };
        let timers = self.timers.iter().map(AsFd::as_fd);
        let all = timers.chain([messages]).chain(others.iter().copied());
        let readable = |file| PollFd::from_borrowed_fd(file, PollFlags::IN);
        let mut all: Vec<_> = all.map(readable).collect();
        // A signal ends the wait early, which is what its sender wants.
        let _ = poll(&mut all, Timespec::try_from(timeout).ok().as_ref());
    }

    /// All that happened before this call and was not yet returned, in order of time.
    pub fn drain(&mut self) -> Vec<Event> {
        self.pool.collect();
        let horizon = if self.running { now() } else { u64::MAX };
        let mut events = std::mem::take(&mut self.held_back);
        while let Some(message) = self.messages.next() {
            events.extend(self.assembler.take(&message).map(Event::Sample));
        }
        let mut copy = Vec::new();
        for timer in &mut self.timers {
            timer.read_records(&mut copy, |kind, flags, body| {
                let time = body
                    .last_chunk()
                    .map_or(0, |time| u64::from_ne_bytes(*time));
                events.extend(match kind {
                    PERF_RECORD_LOST => Some(Event::NoticesLost(time)),
                    PERF_RECORD_THROTTLE => Some(Event::Throttled(time)),
                    _ => sideband::parse(kind, flags, body).map(Event::Notice),
                });
            });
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
        }
        total
    }
}

fn flags(watch: Watch) -> u32 {
    match watch {
        Watch::Process => abi::PROCESS_SAMPLED,
        Watch::Family => abi::PROCESS_SAMPLED | abi::PROCESS_FOLLOWED,
        Watch::Descendants => abi::PROCESS_FOLLOWED,
    }
}
