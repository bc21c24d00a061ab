//! From the sampler's events to joined stacks of addresses. All of it runs on one thread, in the
//! order in which things happened, so each sample meets the mappings and records of its own moment.

mod address_space;
mod app_ring;
mod lanes;
mod modules;
mod precompiled;
mod process;
mod ring_file;
mod ring_search;

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use awaitscope_ebpf::{Change, End, Event, Notice, Pid, Sample, Sampler, Watch};
use awaitscope_stitch::{Context, Physical};
use rustc_hash::FxHashMap;

use self::modules::Modules;
use self::process::Process;
use self::ring_search::Rings;
use crate::cli::Stacks;
use crate::dotnet::session::Sessions;
use crate::dotnet::{Done, Output, Runtimes, Waiting};
use crate::naming::{JoinedSample, Message};
use crate::stats::Stats;
use crate::target::{self, Root};

/// The pause between ticks follows how fast the lanes fill.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const TIME_BETWEEN_SWEEPS: Duration = Duration::from_secs(1);

pub struct Capture {
    sampler: Sampler,
    stacks: Stacks,
    processes: FxHashMap<Pid, Process>,
    modules: Modules,
    rings: Rings,
    dotnet: Runtimes,
    /// The children of this process are recorded.
    launcher: Option<Pid>,
    pause: Duration,
    last_sweep: Instant,
    stats: Stats,
}

impl Capture {
    /// Starts the sampler, with nothing to watch yet.
    pub fn new(mut sampler: Sampler, stacks: Stacks, sessions: Sessions) -> Result<Self> {
        // First, so that no change is missed between reading a process and watching it.
        sampler.start()?;
        let maps = sampler.take_dotnet_maps().expect("the sampler is new");
        Ok(Self {
            dotnet: Runtimes::new(maps, stacks, sessions),
            sampler,
            stacks,
            processes: FxHashMap::default(),
            modules: Modules::default(),
            rings: Rings::default(),
            launcher: None,
            pause: SHORTEST_PAUSE,
            last_sweep: Instant::now(),
            stats: Stats::default(),
        })
    }

    /// Gets ready for all of `pids`, then starts to sample them at once.
    pub fn attach(&mut self, pids: &[Pid]) -> Result<()> {
        for &pid in pids {
            let mut process = Process::new(pid, Watch::Process, 0);
            let read = process.read(self.sampler.pool());
            ensure!(
                read.map_err(|error| target::unreadable(pid, &error))?,
                "process {pid} runs no user code: it has ended, or is a kernel thread; choose another"
            );
            self.dotnet.add_if_found(pid, &mut process.dotnet);
            process.prepare(&mut self.modules, self.sampler.pool());
            self.processes.insert(pid, process);
        }
        if self.dotnet.prepare() {
            // The sessions have made the runtimes load and compile code.
            self.tick_sampler();
        }
        for process in self.processes.values_mut() {
            if self.stacks == Stacks::Logical {
                process.ring.look(process.pid, &mut self.rings);
            }
            process.list_mappings(self.sampler.pool());
            self.sampler.watch(process.pid, Watch::Process)?;
            process.publish(&mut self.sampler);
        }
        Ok(())
    }

    /// Records the children that this process starts from now on. The first will run `program`.
    pub fn follow_children(&mut self, program: Option<&Path>) -> Result<()> {
        let own = Pid(std::process::id());
        if let Some(program) = program {
            let root = Arc::new(Root::of(own));
            let module = self
                .modules
                .add(target::open_regular(program).as_ref(), program, &root);
            module.compile(self.sampler.pool());
        }
        self.launcher = Some(own);
        Ok(self.sampler.watch(own, Watch::Descendants)?)
    }

    /// Waits until it is time for a tick, one of `others` is readable, or `most` has passed.
    pub fn wait(&self, most: Duration, others: &[BorrowedFd<'_>]) {
        self.sampler.wait(self.pause.min(most), others);
    }

    /// Takes all that has happened. Returns the work for the naming thread.
    pub fn tick(&mut self) -> Vec<Message> {
        for ring in self
            .processes
            .values_mut()
            .filter_map(|process| process.ring.found())
        {
            ring.before_samples();
        }
        self.tick_sampler();
        self.tend_processes();
        let joined = self.dotnet.tick();
        self.pass_on_all(joined);
        if self.last_sweep.elapsed() > TIME_BETWEEN_SWEEPS {
            self.sweep();
        }
        self.count_in_sampler();
        std::mem::take(&mut self.modules.news)
    }

    /// Stops sampling and lets go of the apps. Returns the last work for the naming thread.
    pub fn finish(mut self) -> (Vec<Message>, Stats) {
        self.sampler.stop();
        let mut last = self.tick();
        let joined = self.dotnet.finish();
        self.pass_on_all(joined);
        last.append(&mut self.modules.news);
        for process in self.processes.values_mut() {
            process.ring.detach(&mut self.rings);
        }
        self.stats.rings = self.rings.losses;
        (last, self.stats)
    }

    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    fn tick_sampler(&mut self) {
        for event in self.sampler.drain() {
            match event {
                Event::Sample(sample) => self.take_sample(sample),
                Event::Notice(notice) => self.take_notice(notice),
                Event::NoticesLost(_) => self.read_all_anew(),
                Event::Throttled(_) => self.stats.throttles += 1,
            }
        }
    }

    fn take_sample(&mut self, mut sample: Sample) {
        let pool = self.sampler.pool();
        let process = self.processes.entry(sample.process).or_insert_with(|| {
            // The notice of its fork was lost. If it has ended too, its frames stay unnamed.
            let mut process = Process::new(sample.process, Watch::Family, 0);
            let _ = process.read(pool);
            process
        });
        process.complete(&mut sample, &mut self.modules, pool);
        self.stats.frame_pointer_walks += u64::from(sample.guessed);
        if self.dotnet.add_if_found(process.pid, &mut process.dotnet) {
            let frames = || sample.user.iter().copied();
            return self.dotnet.push(Waiting {
                process: process.label(),
                native: frames().map(|address| process.is_native(address)).collect(),
                places: frames()
                    .map(|address| process.place(address, &mut self.modules))
                    .collect(),
                sample,
            });
        }
        if self.stacks == Stacks::Logical {
            process.changed |= process.ring.look(process.pid, &mut self.rings);
        }
        let physical = Physical {
            frames: &sample.user,
            whole: sample.end.is_whole(),
            guessed: sample.guessed,
        };
        let stack = match process.ring.found() {
            Some(ring) => ring.join(physical, &sample.evidence),
            None => physical.unjoined(Context::None),
        };
        let done = Done {
            process: process.label(),
            stack: stack.map(|address| process.place(address, &mut self.modules)),
            kernel: sample.kernel,
            end: sample.end,
            reason: None,
        };
        self.pass_on(done);
    }

    fn pass_on_all(&mut self, output: Output) {
        self.modules.news.extend(output.before);
        output
            .samples
            .into_iter()
            .for_each(|done| self.pass_on(done));
        self.modules.news.extend(output.after);
        self.stats.dotnet.add(output.counts);
    }

    fn pass_on(&mut self, done: Done) {
        self.stats.count(&done.stack, done.end.name(), done.reason);
        self.modules.news.push(Message::Sample(JoinedSample {
            process: done.process,
            stack: done.stack,
            without_stack: without_stack(done.end),
            kernel: done.kernel,
        }));
    }

    /// Notices of processes that are not watched end here.
    fn take_notice(&mut self, notice: Notice) {
        let Notice {
            time,
            process: pid,
            change,
        } = notice;
        let known = self.processes.get_mut(&pid);
        if known.as_ref().is_some_and(|process| time < process.since) {
            return;
        }
        match (change, known) {
            (Change::Mapped(mapped), Some(process)) => {
                process.map(mapped, self.sampler.pool());
                self.dotnet.add_if_found(pid, &mut process.dotnet);
            }
            (Change::Executed(name), Some(process)) => {
                process.ring.detach(&mut self.rings);
                self.dotnet.remove(pid);
                process.execute(&name, self.sampler.pool());
                // It may be about to load a runtime, whose session should start early.
                self.pause = SHORTEST_PAUSE;
            }
            (Change::Forked(parent), _) => {
                self.remove(pid);
                let child = match self.processes.get(&parent) {
                    _ if self.launcher == Some(parent) => Process::new(pid, Watch::Family, time),
                    Some(parent) if parent.watch == Watch::Family => parent.fork(pid, time),
                    _ => return,
                };
                self.processes.insert(pid, child);
            }
            (_, None) => {}
        }
    }

    fn read_all_anew(&mut self) {
        self.stats.notice_gaps += 1;
        let watched = self.sampler.watched().into_iter();
        for pid in watched.filter(|&pid| Some(pid) != self.launcher) {
            let new = || Process::new(pid, Watch::Family, 0);
            // One that has ended keeps what is known of it.
            let _ = self
                .processes
                .entry(pid)
                .or_insert_with(new)
                .read(self.sampler.pool());
        }
    }

    fn tend_processes(&mut self) {
        let mut fullest: f64 = 0.0;
        for process in self.processes.values_mut() {
            if let Some(ring) = process.ring.found() {
                fullest = fullest.max(ring.after_samples());
                process.changed |= ring.renew();
            }
            if process.changed && process.was_sampled() {
                process.publish(&mut self.sampler);
            }
        }
        if fullest > 0.25 {
            self.pause = (self.pause / 4).max(SHORTEST_PAUSE);
        } else if fullest < 0.1 {
            self.pause = (self.pause * 3 / 2).min(LONGEST_PAUSE);
        }
    }

    /// A process goes one sweep after its end, when its last samples have come.
    fn sweep(&mut self) {
        self.last_sweep = Instant::now();
        let gone = |process: &mut Process| {
            let was_gone = std::mem::replace(&mut process.gone, !target::exists(process.pid));
            (was_gone && process.gone).then_some(process.pid)
        };
        for pid in self
            .processes
            .values_mut()
            .filter_map(gone)
            .collect::<Vec<_>>()
        {
            self.sampler.forget(pid);
            self.remove(pid);
        }
        self.modules.sweep(self.sampler.pool());
    }

    fn remove(&mut self, pid: Pid) {
        self.dotnet.remove(pid);
        if let Some(mut process) = self.processes.remove(&pid) {
            process.ring.detach(&mut self.rings);
            process.release(self.sampler.pool());
        }
    }

    fn count_in_sampler(&mut self) {
        let counters = self.sampler.counters();
        self.stats.taken = counters.samples;
        self.stats.lost = counters.samples_lost;
        self.stats.stacks_copied = counters.stacks_copied;
        self.stats.children_refused = counters.children_refused;
        self.stats.sampler_seconds = Duration::from_nanos(counters.nanoseconds).as_secs_f64();
    }
}

/// What stands in for the user stack of a thread that has none.
fn without_stack(end: End) -> Option<&'static str> {
    match end {
        End::Exiting => Some("[exit]"),
        End::Executing => Some("[exec]"),
        End::KernelWorker => Some("[kernel worker]"),
        _ => None,
    }
}
