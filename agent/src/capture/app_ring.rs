//! Holds the lease on an app's ring, and joins samples with what is in it.
//!
//! The sampler reads the dispatchers from the app's memory, so the agent's work follows samples and
//! not polls. Records of dispatchers are asked only of a producer that may need them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use awaitscope_ebpf::{Evidence as Seen, Pid, RingLocation};
use awaitscope_protocol::layout::Header;
use awaitscope_protocol::{ChainId, Control, Keywords, Ring, TrampolineTable};
use awaitscope_stitch::{Evidence, LogicalStack, Loss, Physical, Snapshot, Waits, join};

use super::allowance::Allowance;
use super::lanes::Lanes;
use super::ring_copies::ChainCopies;
use super::ring_file::RingFile;
use super::waits::Timed;
use crate::cli::Mode;
use crate::console;
use crate::stats::{RingLosses, WaitTimes};

/// Each lease makes every thread of the app write a sync point.
const TIME_BETWEEN_LEASES: Duration = Duration::from_secs(1);
/// Unless it asks for no records.
const TIME_BETWEEN_PLAIN_LEASES: Duration = Duration::from_millis(100);
/// Another agent that shares the lease renews it well within this.
const LONGEST_TICK: Duration = Duration::from_secs(1);

pub struct AppRing {
    file: RingFile,
    trampolines: TrampolineTable,
    chains: ChainCopies,
    /// None while another agent reads the lanes.
    lease: Option<Control>,
    /// While the lease asks for records.
    lanes: Option<Lanes>,
    timed: Option<Timed>,
    last_try: Instant,
    /// The heartbeat as this agent has left it, and when it last found it changed by another.
    beat: u64,
    last_shared: Option<Instant>,
    losses_before: RingLosses,
}

impl AppRing {
    pub fn new(pid: Pid, file: RingFile, mode: Mode) -> Result<Self> {
        let trampolines = trampolines(file.ring())?;
        let mut attached = Self {
            losses_before: losses(file.ring()),
            timed: mode.has_waits().then(|| Timed::new(pid, &file)),
            chains: file.chains(),
            file,
            trampolines,
            lease: None,
            lanes: None,
            last_try: Instant::now(),
            beat: 0,
            last_shared: None,
        };
        if !attached.try_lease() && attached.records() != Keywords::NONE {
            let missing = if mode.has_waits() {
                "waits are"
            } else {
                "callers may be"
            };
            console::warn(format_args!(
                "another awaitscope reads the ring of process {pid}, and until that ends its tasks' {missing} missing; stop the other"
            ));
        }
        Ok(attached)
    }

    /// Those that it has to ask for.
    fn records(&self) -> Keywords {
        let promises = self.file.ring().header().promises.load(Relaxed);
        match self.timed {
            Some(_) => Keywords::WAITS,
            None if promises & Header::NEEDS_NO_RECORDS != 0 => Keywords::NONE,
            None => Keywords::DISPATCH,
        }
    }

    fn try_lease(&mut self) -> bool {
        self.last_try = Instant::now();
        let (ring, records) = (self.file.ring(), self.records());
        let wanted = records | Keywords::SPAWN_STACKS;
        let has_lock = self.file.try_lock();
        let present = Control(ring.header().control.load(Relaxed));
        (self.lanes, self.last_shared) = (None, None);
        self.lease = match records {
            Keywords::NONE if present.keywords() == wanted => {
                self.last_shared = Some(self.last_try);
                Some(present)
            }
            Keywords::NONE if has_lock => Some(ring.lease(wanted)),
            // The agent that has the lock may be stopped.
            Keywords::NONE => ring.lease_if_free(wanted),
            _ => has_lock.then(|| {
                self.timed.iter_mut().for_each(|it| it.begin_lease(ring));
                self.lanes = Some(Lanes::at_heads(ring));
                ring.lease(wanted)
            }),
        };
        if self.lanes.is_none() {
            // A daemon must not keep a recording that needs the lanes from them.
            self.file.unlock();
        }
        self.beat = ring.header().heartbeat.load(Relaxed);
        self.lease.is_some()
    }

    fn note_sharing(&mut self) {
        let beat = self.file.ring().header().heartbeat.load(Relaxed);
        if std::mem::replace(&mut self.beat, beat) != beat {
            self.last_shared = Some(Instant::now());
        }
    }

    pub fn has_records(&self) -> bool {
        self.lanes.is_some()
    }

    pub fn inode(&self) -> u64 {
        self.file.inode
    }

    /// Whether `address` is in one of its trampolines. An idle copy of the SDK can name those of
    /// the copy that the dynamic linker has preferred to it.
    pub fn runs(&self, address: u64) -> bool {
        self.trampolines.slot_of(address).is_some()
            && self.file.ring().used_lanes().next().is_some()
    }

    pub fn location(&self) -> RingLocation {
        RingLocation {
            address: self.file.address,
            lease: self.lease.map_or(0, |control| control.0),
        }
    }

    /// Call before the sampler is drained. The process has so many `rings`.
    pub fn before_samples(&mut self, allowance: &mut Allowance, rings: usize) {
        let Some(lanes) = self.lanes.as_mut().filter(|_| allowance.may_work()) else {
            return;
        };
        if let Some(timed) = &mut self.timed {
            timed.rings = rings;
            timed.tick(lanes.is_behind());
            allowance.spend(timed.waits.take_work());
        }
        lanes.note_heads(self.file.ring(), allowance);
    }

    /// Makes room in the lanes. Returns the largest share of one that was full.
    pub fn after_samples(&mut self, allowance: &mut Allowance) -> f64 {
        let (lanes, waits) = (self.lanes.as_mut(), waits_of(&mut self.timed));
        lanes.map_or(0.0, |lanes| lanes.catch_up(&self.file, waits, allowance))
    }

    /// While its waits are timed. `last` ends that, and has the process if that may be read.
    pub fn timed(
        &mut self,
        last: Option<Option<Pid>>,
        allowance: &mut Allowance,
    ) -> Option<(&mut Timed, &RingFile)> {
        let (timed, file) = (self.timed.as_mut().filter(|it| !it.is_over)?, &self.file);
        if let Some(process) = last {
            let control = Control(file.ring().header().control.load(Relaxed));
            // The table first: a task that ends in between is then in both, and not in neither.
            let (time, open) = timed.look(file, process, self.lease == Some(control));
            if let Some(lanes) = &mut self.lanes {
                lanes.note_heads(file.ring(), allowance);
                lanes.catch_up(file, Some(&mut timed.waits), allowance);
                timed.waits.overflowed += u64::from(lanes.is_behind());
            }
            timed.finish(time, open);
        }
        Some((timed, file))
    }

    /// Keeps the lease alive, or gets a new one. Returns whether the location has changed.
    pub fn renew(&mut self) -> bool {
        self.note_sharing();
        let is_confused = self.lanes.as_ref().is_some_and(|lanes| lanes.confused);
        let holds = self.lease.is_some_and(|it| self.file.ring().renew(it)) && !is_confused;
        self.beat = self.beat.wrapping_add(self.lease.is_some().into());
        let pause = || match self.records() {
            Keywords::NONE => TIME_BETWEEN_PLAIN_LEASES,
            _ => TIME_BETWEEN_LEASES,
        };
        !holds && self.last_try.elapsed() > pause() && self.try_lease()
    }

    pub fn join(
        &mut self,
        sample: Physical<'_>,
        seen: &Seen,
        allowance: &mut Allowance,
    ) -> LogicalStack {
        let (file, waits) = (&self.file, waits_of(&mut self.timed));
        let evidence = match *seen {
            Seen::None | Seen::Heap(_) => Evidence::Missing(Loss::NoLane),
            Seen::Idle => Evidence::Missing(Loss::DepthMismatch),
            Seen::Lane { index, head } => (self.lanes.as_mut().zip(file.ring().lane(index)))
                .and_then(|(lanes, lane)| lanes.thread_at(file, lane, head, waits, allowance))
                .map_or(Evidence::Missing(Loss::NoRecords), Evidence::Records),
            Seen::Dispatcher {
                origin,
                depth,
                ref chain,
                cut,
            } => Evidence::Snapshot(Snapshot {
                depth,
                origin: ChainId(origin),
                frames: chain,
                cut,
            }),
        };
        join(sample, &self.trampolines, evidence, &mut self.chains)
    }

    /// Adds what the app has lost since the attach.
    pub fn count_losses(&self, total: &mut RingLosses) {
        total.add_between(self.losses_before, losses(self.file.ring()));
    }

    /// Those that its last waits have not counted yet.
    pub fn count_lost_waits(&self, total: &mut WaitTimes) {
        if let Some(timed) = (self.timed.as_ref()).filter(|it| !it.is_over && self.lease.is_some())
        {
            timed.count_losses(self.file.ring(), total);
        }
    }
}

impl Drop for AppRing {
    fn drop(&mut self) {
        self.note_sharing();
        // The last of the agents that share a lease ends it, or else the app does.
        let is_shared = self.lanes.is_none()
            && (self.last_shared).is_some_and(|it| it.elapsed() < LONGEST_TICK);
        if let Some(control) = self.lease.filter(|_| !is_shared) {
            self.file.ring().end_lease(control);
        }
        if self.lanes.is_some() {
            self.file.free_lanes();
        }
    }
}

fn waits_of(timed: &mut Option<Timed>) -> Option<&mut Waits> {
    let timed = timed.as_mut().filter(|it| !it.is_over);
    timed.map(|timed| &mut timed.waits)
}

pub fn trampolines(ring: Ring<'_>) -> Result<TrampolineTable> {
    let trampolines = ring.trampolines();
    ensure!(
        trampolines.is_distinct(),
        "its trampolines overlap; link it without folding identical code"
    );
    Ok(trampolines)
}

pub fn losses(ring: Ring<'_>) -> RingLosses {
    let dropped = ring
        .used_lanes()
        .map(|lane| lane.control().dropped.load(Relaxed));
    RingLosses {
        records_dropped: dropped.fold(0, u64::saturating_add),
        threads_refused: ring.header().threads_refused.load(Relaxed),
        chains_refused: ring.header().chains_refused.load(Relaxed),
    }
}
