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

use super::lanes::Lanes;
use super::ring_file::RingFile;
use super::waits::Timed;
use crate::cli::Mode;
use crate::console;
use crate::stats::{RingLosses, WaitTimes};

/// Each lease makes every thread of the app write a sync point.
const TIME_BETWEEN_LEASES: Duration = Duration::from_secs(1);

pub struct AppRing {
    file: RingFile,
    trampolines: TrampolineTable,
    /// None while another agent reads the lanes.
    lease: Option<Control>,
    /// While the lease asks for records.
    lanes: Option<Lanes>,
    timed: Option<Timed>,
    last_try: Instant,
    losses_before: RingLosses,
}

impl AppRing {
    pub fn new(pid: Pid, file: RingFile, mode: Mode) -> Result<Self> {
        let trampolines = trampolines(file.ring())?;
        let mut attached = Self {
            losses_before: losses(file.ring()),
            timed: mode.has_waits().then(|| Timed::new(pid, file.ring())),
            file,
            trampolines,
            lease: None,
            lanes: None,
            last_try: Instant::now(),
        };
        if !attached.try_lease() && mode.has_waits() {
            console::warn(format_args!(
                "another awaitscope reads the ring of process {pid}, and until that ends its tasks' waits are missing; stop the other"
            ));
        }
        Ok(attached)
    }

    fn try_lease(&mut self) -> bool {
        self.last_try = Instant::now();
        let ring = self.file.ring();
        self.lanes = None;
        self.lease = self.file.try_lock().then(|| {
            let promises = ring.header().promises.load(Relaxed);
            let records = match &mut self.timed {
                Some(timed) => {
                    timed.begin_lease(ring);
                    Keywords::WAITS
                }
                None if promises & Header::NEEDS_NO_RECORDS != 0 => Keywords::NONE,
                None => Keywords::DISPATCH,
            };
            self.lanes = (records != Keywords::NONE).then(|| Lanes::at_heads(ring));
            let present = Control(ring.header().control.load(Relaxed));
            match records | Keywords::SPAWN_STACKS {
                wanted if self.lanes.is_none() && present.keywords() == wanted => present,
                wanted => ring.lease(wanted),
            }
        });
        if self.lanes.is_none() {
            // A daemon must not keep a recording that needs the lanes from them.
            self.file.unlock();
        }
        self.lease.is_some()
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

    /// Call before the sampler is drained.
    pub fn before_samples(&mut self) {
        if let Some(timed) = &mut self.timed {
            timed.tick(self.file.ring());
        }
        if let Some(lanes) = &mut self.lanes {
            lanes.note_heads(self.file.ring());
        }
    }

    /// Makes room in the lanes. Returns the largest share of one that was full.
    pub fn after_samples(&mut self) -> f64 {
        let (lanes, waits) = (self.lanes.as_mut(), waits_of(&mut self.timed));
        lanes.map_or(0.0, |lanes| lanes.catch_up(self.file.ring(), waits))
    }

    /// While its waits are timed. `last` ends that, and has the process if that may be read.
    pub fn timed(&mut self, last: Option<Option<Pid>>) -> Option<(&mut Timed, Ring<'_>)> {
        let (timed, ring) = (
            self.timed.as_mut().filter(|it| !it.is_over)?,
            self.file.ring(),
        );
        if let (Some(process), Some(lanes)) = (last, &mut self.lanes) {
            // The table first: a task that ends in between is then in both, and not in neither.
            let (time, open) = timed.look(ring, process);
            lanes.note_heads(ring);
            lanes.catch_up(ring, Some(&mut timed.waits));
            timed.finish(ring, time, open);
        }
        Some((timed, ring))
    }

    /// Keeps the lease alive, or gets a new one. Returns whether the location has changed.
    pub fn renew(&mut self) -> bool {
        let is_confused = self.lanes.as_ref().is_some_and(|lanes| lanes.confused);
        let holds = self.lease.is_some_and(|it| self.file.ring().renew(it)) && !is_confused;
        !holds && self.last_try.elapsed() > TIME_BETWEEN_LEASES && self.try_lease()
    }

    pub fn join(&mut self, sample: Physical<'_>, seen: &Seen) -> LogicalStack {
        let ring = self.file.ring();
        let evidence = match *seen {
            Seen::None | Seen::Heap(_) => Evidence::Missing(Loss::NoLane),
            Seen::Idle => Evidence::Missing(Loss::DepthMismatch),
            Seen::Lane { index, head } => (self.lanes.as_mut().zip(ring.lane(index)))
                .and_then(|(lanes, lane)| lanes.thread_at(lane, head, waits_of(&mut self.timed)))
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
        join(sample, &self.trampolines, evidence, ring.chains())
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
        if let Some(control) = self.lease {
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
