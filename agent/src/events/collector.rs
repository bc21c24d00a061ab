//! Reads all processes, as often as their lanes need it.

use std::time::{Duration, Instant};

use awaitscope_ebpf::{Pid, now};
use serde::Serialize;

use super::family::Family;
use super::format::{Losses, Tick};
use super::process::{Process, Shared};
use super::ring::Reading;
use crate::dotnet::session::Sessions;
use crate::stats::{DotnetCounts, RingLosses, Stats};

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// A listing of `/proc` is dear on a large host, so it gets one part in this many of the time.
const SHARE_OF_LISTINGS: u32 = 100;

/// What `--stats` writes.
#[derive(Default, Serialize)]
pub struct Counts {
    /// Those that have a ring or a .NET runtime.
    pub processes: u32,
    pub records: u64,
    #[serde(flatten)]
    pub rings: RingLosses,
    #[serde(flatten)]
    pub dotnet: DotnetCounts,
    pub seconds: f64,
}

impl Counts {
    pub fn summary(&self) -> String {
        let Self { rings, dotnet, .. } = self;
        let saved = [self.records, dotnet.async_records, dotnet.task_events];
        format!(
            "{} events of {} process{}, {} dropped",
            saved.into_iter().fold(0, u64::saturating_add),
            self.processes,
            if self.processes == 1 { "" } else { "es" },
            rings.records_dropped.saturating_add(dotnet.events_dropped)
        )
    }

    /// What the recording has cost the apps, if that is notable.
    pub fn cost(&self) -> Option<String> {
        let stats = Stats {
            dotnet: self.dotnet,
            seconds: self.seconds,
            ..Stats::default()
        };
        stats.cost()
    }
}

pub struct Collector {
    shared: Shared,
    processes: Vec<Process>,
    /// With the time of its next listing.
    family: Option<(Family, Instant)>,
    records: u64,
    saved_losses: Losses,
    pub pause: Duration,
    /// The bytes of what it has read that are still to be written.
    pub unwritten: usize,
}

impl Collector {
    pub fn new(pids: &[Pid], sessions: Sessions, wants_rings: bool) -> Self {
        Self {
            shared: Shared {
                sessions,
                wants_rings,
                taken: Default::default(),
                programs: 0,
                rings: 0,
                losses: RingLosses::default(),
                dotnet: DotnetCounts::default(),
            },
            processes: pids.iter().copied().map(Process::new).collect(),
            family: None,
            records: 0,
            saved_losses: Losses::default(),
            pause: SHORTEST_PAUSE,
            unwritten: 0,
        }
    }

    /// Also reads the children that this process starts from now on, and theirs.
    pub fn follow_children(&mut self) {
        self.family = Some((Family::new(), Instant::now()));
        self.pause = SHORTEST_PAUSE;
    }

    pub fn is_preparing(&self) -> bool {
        self.processes.iter().any(Process::is_preparing)
    }

    /// Go on with ticks until it [is done](Self::is_done).
    pub fn stop(&mut self) {
        self.family = None;
        self.processes.iter_mut().for_each(Process::end);
    }

    pub fn is_done(&self) -> bool {
        self.processes.is_empty()
    }

    pub fn tick(&mut self) -> Tick {
        let mut tick = Tick {
            time: now(),
            ..Tick::default()
        };
        if let Some((family, due)) = (self.family.as_mut()).filter(|it| it.1 <= Instant::now()) {
            let began = Instant::now();
            (self.processes).extend(family.newcomers().into_iter().map(Process::new));
            *due = began + (began.elapsed() * SHARE_OF_LISTINGS).min(Duration::from_millis(200));
        }
        let mut reading = Reading {
            unwritten: self.unwritten,
            ..Reading::default()
        };
        for process in &mut self.processes {
            process.read(&mut self.shared, &mut tick, &mut reading);
        }
        self.processes.retain(|process| !process.is_over());
        self.records += reading.records;
        if reading.fullest > 0.25 || !tick.rings.is_empty() {
            self.pause = (self.pause / 4).max(SHORTEST_PAUSE);
        } else if reading.fullest < 0.1 {
            self.pause = (self.pause * 5 / 4).min(LONGEST_PAUSE);
        }
        let rings = self.counts().rings;
        let losses = Losses {
            records_dropped: rings.records_dropped,
            threads_refused: rings.threads_refused,
            chains_refused: rings.chains_refused,
        };
        tick.losses =
            (std::mem::replace(&mut self.saved_losses, losses) != losses).then_some(losses);
        tick
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts {
            processes: self.shared.programs,
            records: self.records,
            rings: self.shared.losses,
            dotnet: self.shared.dotnet,
            seconds: 0.0,
        };
        for process in &self.processes {
            process.count(&mut counts.rings, &mut counts.dotnet);
        }
        counts
    }
}
