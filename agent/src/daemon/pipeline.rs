//! The way from the sampler to the history, for one set of sampling settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use awaitscope_ebpf::{DotnetMaps, Options, Sampler, now};
use awaitscope_proc::memory;
use awaitscope_symbolizer::DebugSearch;
use tokio::sync::oneshot;

use super::config::{Layers, values};
use super::recorder::Recorder;
use super::state::State;
use crate::capture::Capture;
use crate::cli::{Mode, Stacks, View};
use crate::debug_info::DebugOptions;
use crate::debug_info::debuginfod::{self, OtherSignals};
use crate::dotnet::Runtimes;
use crate::dotnet::session::{Records, SessionThread};
use crate::naming::{Message, Naming};
use crate::profile::{Detail, Profile, Room, Spelling};
use crate::spent::{Scale, Spent};
use crate::stats::Stats;

const DEFAULT_FREQUENCY: u32 = 19;
/// At a stop or a reload, which one frozen container must not hold up.
const PATIENCE_WITH_RUNTIMES: Duration = Duration::from_millis(1200);
/// What the history can lack after a kill. A save, and each turn of the naming thread, begins with cold
/// caches and costs as much as many samples. A query has one made at once.
const LONGEST_TIME_BETWEEN_SAVES: Duration = Duration::from_secs(3);
const SAMPLES_WORTH_A_TURN: usize = 256;
/// Tens of thousands of samples.
const MOST_UNNAMED_BYTES: usize = 64 << 20;
/// Of the history's open capture, which ends long before.
const MOST_PROFILE_BYTES: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    pub frequency: u32,
    pub mode: Mode,
    stacks: Stacks,
    bridge: bool,
    debug_dirs: Vec<PathBuf>,
    allow_unsafe_kernel: bool,
}

impl Sampling {
    pub fn read(layers: &mut Layers<'_>) -> Self {
        Self {
            frequency: (layers.get("frequency", values::number(1..=100_000)))
                .unwrap_or(DEFAULT_FREQUENCY),
            mode: layers.get("mode", values::choice).unwrap_or_default(),
            stacks: layers.get("stacks", values::choice).unwrap_or_default(),
            bridge: layers.get("bridge", values::boolean).unwrap_or(false),
            debug_dirs: layers.paths("debug_dirs"),
            allow_unsafe_kernel: (layers.get("allow_unsafe_kernel", values::boolean))
                .unwrap_or(false),
        }
    }

    pub fn local_search(&self) -> Result<DebugSearch> {
        DebugOptions::of(self.debug_dirs.clone()).local_search()
    }

    /// Does all that can be refused, while another pipeline may still run.
    pub fn load(&self) -> Result<Loaded> {
        let mut search = self.local_search()?;
        let (sampler, maps) = Sampler::load(&Options {
            frequency: self.mode.has_cpu().then_some(self.frequency),
            switches: self.mode.has_waits(),
            allow_unsafe_kernel: self.allow_unsafe_kernel,
        })?;
        search.server = debuginfod::from_environment(OtherSignals::AreHandled)?;
        let sampling = self.clone();
        Ok(Loaded {
            sampling,
            sampler,
            maps,
            search,
        })
    }
}

pub struct Loaded {
    sampling: Sampling,
    sampler: Sampler,
    maps: DotnetMaps,
    search: DebugSearch,
}

pub struct Pipeline {
    pub sampling: Sampling,
    pub capture: Capture,
    pub recorder: Recorder,
    outlet: Outlet,
    sessions: SessionThread,
    /// When the last save was, and how many samples had been sent by then.
    saved: (Instant, u64),
}

/// Passes messages to the naming thread, many at a time.
struct Outlet {
    state: Arc<State>,
    naming: Naming,
    /// Samples that wait for more.
    held: Vec<Message>,
    frequency: u32,
    sent: u64,
    /// Of the pipelines before this one.
    earlier: Stats,
}

impl Pipeline {
    pub fn start(loaded: Loaded, state: &Arc<State>) -> Result<Self> {
        let Loaded {
            sampling,
            sampler,
            maps,
            search,
        } = loaded;
        let Sampling {
            frequency,
            mode,
            stacks,
            ..
        } = sampling;
        let scale = Scale {
            mode,
            period: Duration::from_secs(1) / frequency,
        };
        let earlier = {
            let mut status = state.status();
            (status.scale, status.search) = (scale, search.clone());
            status.stats.clone()
        };
        state.note_named();
        let host = super::host_name();
        let (recorder, follower, began) =
            Recorder::new(state.clone(), format!("{} on {host}", mode.title()));
        let profile = Profile::new(
            View {
                stacks,
                lines: false,
            },
            scale,
            Detail::Stream,
        )
        .within(Room::new(
            MOST_PROFILE_BYTES.min(memory::share(16)),
            Spelling::Tree,
        ));
        let naming = Naming::start(profile, search, Some(follower))?;
        naming.send(vec![began]);
        let records = match stacks {
            Stacks::Physical => Records::Unwanted,
            Stacks::Logical if sampling.bridge => Records::Bridge,
            Stacks::Logical => Records::Socket,
        };
        let sessions = SessionThread::start(mode, records)?;
        let mut runtimes = Runtimes::new(maps, mode, stacks, sessions.sessions());
        runtimes.patience_at_end = PATIENCE_WITH_RUNTIMES;
        let mut capture = Capture::new(sampler, mode, stacks, runtimes)?;
        capture.mind(naming.backlog().within(MOST_UNNAMED_BYTES));
        capture.name_threads();
        capture.rest_between_samples(scale.period);
        let outlet = Outlet {
            state: Arc::clone(state),
            naming,
            held: Vec::new(),
            frequency: frequency * u32::from(mode.has_cpu()),
            sent: 0,
            earlier,
        };
        Ok(Self {
            sampling,
            capture,
            recorder,
            outlet,
            sessions,
            saved: (Instant::now(), 0),
        })
    }

    pub fn tick(&mut self) {
        self.outlet.send(self.capture.tick());
    }

    /// Has all so far written to the history. Those `waiting` are told when it is.
    pub fn save(&mut self, waiting: Vec<oneshot::Sender<()>>) {
        let stats = self.tell_counts();
        self.saved = (Instant::now(), self.outlet.sent);
        let order = self.recorder.order(stats, waiting, false);
        if matches!(order.last(), Some(Message::Renew)) {
            self.capture.renew_profile();
        }
        self.outlet.send(order);
    }

    pub fn is_worth_saving(&self) -> bool {
        self.saved.0.elapsed() >= LONGEST_TIME_BETWEEN_SAVES
            || self.outlet.sent - self.saved.1 >= SAMPLES_WORTH_A_TURN as u64
            || self.recorder.is_due()
    }

    /// Brings the status's counts up to date. Returns this pipeline's.
    pub fn tell_counts(&mut self) -> Stats {
        self.outlet.tell(self.capture.stats_so_far())
    }

    pub fn has_failed(&self) -> bool {
        self.outlet.naming.has_ended()
    }

    /// Lets go of the apps, and waits until the history has the last sample.
    pub fn finish(mut self) -> Result<()> {
        // First what there is, since a runtime may be slow to end its session.
        self.tick();
        self.save(Vec::new());
        let (last, stats) = self.capture.finish();
        self.outlet.send(last);
        let stats = self.outlet.tell(stats);
        self.outlet
            .send(self.recorder.order(stats, Vec::new(), true));
        let named = self.outlet.naming.finish();
        drop(self.sessions);
        named.map(drop)
    }
}

impl Outlet {
    fn send(&mut self, mut messages: Vec<Message>) {
        let time = now();
        for message in &messages {
            let Message::Sample(sample) = message else {
                continue;
            };
            self.sent += 1;
            if sample.spent == Spent::Cpu {
                let latency = Duration::from_nanos(time.saturating_sub(sample.time));
                (self.state.instruments.join_latency).observe(latency.as_secs_f64());
            }
        }
        let can_wait = messages
            .iter()
            .all(|it| matches!(it, Message::Sample(_) | Message::Managed(..)));
        self.held.append(&mut messages);
        if !can_wait || self.held.len() >= SAMPLES_WORTH_A_TURN {
            self.naming.send(std::mem::take(&mut self.held));
        }
    }

    fn tell(&self, mut stats: Stats) -> Stats {
        stats.frequency = self.frequency;
        let mut total = stats.clone();
        if self.earlier.taken > 0 || self.earlier.mode.has_waits() {
            total.add(&self.earlier);
        }
        self.state.status().stats = total;
        stats
    }
}
