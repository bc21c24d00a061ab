//! When to look for a process's rings. An app or a library makes one while it loads, so the search
//! starts anew with each library and soon gives up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use awaitscope_ebpf::{MappedFile, Pid, RingLocation};
use awaitscope_proc::Proc;
use rustc_hash::FxHashSet;

use super::app_ring::AppRing;
use super::ring_file::{RingFile, mapped_rings};
use super::ring_set::{RingSet, Share};
use super::waits::Labels;
use crate::cli::Mode;
use crate::console;
use crate::stats::RingLosses;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LAST_PAUSE: Duration = Duration::from_secs(10);
/// Until a further ring is known, its tasks pass for part of whatever task runs them. So for this
/// long after a library was loaded, a process that has a ring is searched after each drain.
const TIME_TO_INITIALIZE: Duration = Duration::from_secs(2);
const TIME_TO_START: Duration = Duration::from_millis(50);
/// Each takes a descriptor and address space, and the app decides how many it has.
pub const MAX_RINGS: usize = 8;

pub struct RingSearch {
    /// The time of the last look.
    last: Option<Instant>,
    pause: Duration,
    last_load: Instant,
    /// The inodes of the rings that were found or refused.
    known: Vec<u64>,
    found: Option<RingSet>,
    /// What the programs before an exec have left of it.
    share: Option<Box<Share>>,
}

impl Default for RingSearch {
    fn default() -> Self {
        Self {
            last: None,
            pause: FIRST_PAUSE,
            last_load: Instant::now(),
            known: Vec::new(),
            found: None,
            share: None,
        }
    }
}

/// What all searches share.
pub struct Rings {
    pub mode: Mode,
    pub labels: Labels,
    /// A child has its parent's ring for a moment after a fork, and not every ring names its process.
    taken: FxHashSet<u64>,
    pub losses: RingLosses,
}

impl Rings {
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            labels: Labels::default(),
            taken: FxHashSet::default(),
            losses: RingLosses::default(),
        }
    }
}

impl RingSearch {
    pub fn code_was_loaded(&mut self) {
        self.pause = FIRST_PAUSE;
        self.last_load = Instant::now();
    }

    pub fn is_due(&self) -> bool {
        self.pause <= LAST_PAUSE && self.last.is_none_or(|last| last.elapsed() >= self.pause)
    }

    /// Whether a program has just started. No wait counts before its ring is found, so that is
    /// worth a look at each tick.
    pub fn is_imminent(&self) -> bool {
        self.known.is_empty() && self.last_load.elapsed() < TIME_TO_START
    }

    pub fn look_soon(&mut self) {
        (self.last, self.pause) = (None, FIRST_PAUSE);
    }

    /// If not, [`look`](Self::look) would read nothing.
    pub fn may_look(&self) -> bool {
        self.is_due() || self.last_load.elapsed() < TIME_TO_INITIALIZE
    }

    fn is_time_to_look(&mut self) -> bool {
        if self.is_due() {
            (self.last, self.pause) = (Some(Instant::now()), self.pause * 2);
            return true;
        }
        self.found.as_mut().is_some_and(RingSet::take_new_drain)
            && self.last_load.elapsed() < TIME_TO_INITIALIZE
    }

    /// Looks if it is time to. Returns whether it has found the first ring just now.
    pub fn look(&mut self, pid: Pid, rings: &mut Rings) -> bool {
        if !self.is_time_to_look() {
            return false;
        }
        let had_none = self.found.is_none();
        for mapped in mapped_rings(pid).take(MAX_RINGS + 1) {
            let inode = mapped.file.inode;
            let is_new = !self.known.contains(&inode) && !rings.taken.contains(&inode);
            if !is_new || self.known.len() > MAX_RINGS {
                continue;
            }
            let attached = match self.known.len() {
                MAX_RINGS => Err(too_many_rings()),
                _ => attach(pid, &mapped, rings.mode),
            };
            match attached {
                Ok(None) => continue,
                Ok(Some(ring)) => {
                    rings.taken.insert(inode);
                    match &mut self.found {
                        Some(set) => set.add(ring),
                        None => {
                            let share = self.share.take().unwrap_or_else(|| Share::new(pid).into());
                            self.found = Some(RingSet::new(pid, ring, share));
                        }
                    }
                }
                Err(error) => console::warn(format_args!(
                    "process {pid} gets no async callers: {error:#}"
                )),
            }
            self.known.push(inode);
        }
        had_none && self.found.is_some()
    }

    pub fn found(&mut self) -> Option<&mut RingSet> {
        self.found.as_mut()
    }

    pub fn rings(&self) -> impl Iterator<Item = &AppRing> {
        self.found.iter().flat_map(RingSet::rings)
    }

    pub fn location(&self) -> RingLocation {
        (self.found.as_ref()).map_or_else(RingLocation::default, RingSet::location)
    }

    /// Lets go of the rings, and starts to look for new ones.
    pub fn detach(&mut self, rings: &mut Rings) {
        let old = std::mem::take(self);
        for ring in old.rings() {
            rings.taken.remove(&ring.inode());
            ring.count_losses(&mut rings.losses);
        }
        self.share = old.found.map(|set| set.share).or(old.share);
    }

    /// The samples from now on go into a new profile.
    pub fn forget_callers(&mut self) {
        let found = self.found.as_mut().map(|set| &mut set.share);
        if let Some(share) = found.or(self.share.as_mut()) {
            share.callers.forget();
        }
    }
}

pub fn too_many_rings() -> anyhow::Error {
    anyhow!(
        "it has over {MAX_RINGS} rings, and the rest are not read; link all its parts with one copy of the SDK"
    )
}

/// `None` if the ring is not ready, or is the one of the process's parent.
fn attach(pid: Pid, mapped: &MappedFile, mode: Mode) -> Result<Option<AppRing>> {
    open_own(pid, mapped)?
        .map(|file| AppRing::new(pid, file, mode))
        .transpose()
}

/// `None` too for a ring that the process has only inherited.
pub fn open_own(pid: Pid, mapped: &MappedFile) -> Result<Option<RingFile>> {
    let is_own = |file: &RingFile| {
        let writer = file.ring().header().process.load(Relaxed);
        writer == 0 || Some(writer) == own_id(pid).map(u64::from)
    };
    Ok(RingFile::open(pid, mapped)?.filter(is_own))
}

/// The id of the process as it sees it itself.
fn own_id(pid: Pid) -> Option<u32> {
    let mut ids = Proc(pid.0).status().ok()?.numbers("NSpid");
    Some(ids.pop().unwrap_or(pid.0))
}
