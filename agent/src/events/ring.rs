//! Holds the lease on one ring, and copies out what a later join needs of it.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use awaitscope_ebpf::Pid;
use awaitscope_protocol::layout::MAX_LANES;
use awaitscope_protocol::{ChainId, Chains, Control, Keywords, LaneReader, Record, Records, Ring};
use awaitscope_stitch::SeededSet;

use super::format::{Chain, LaneNews, RingStart, Tick};
use crate::capture::{
    Allowance, ChainCopies, RingFile, WORK_PER_BYTE, WORK_PER_LANE, WORK_PER_READ, losses,
    trampolines,
};
use crate::stats::RingLosses;

/// Each lease makes every thread of the app write a sync point.
const TIME_BETWEEN_LEASES: Duration = Duration::from_secs(1);
/// While this much waits for the disk, the processes that write most give way.
const LATE_BYTES: usize = 8 << 20;
const WORK_PER_LATE_BYTE: usize = 100;
/// The spawners that are saved of one process: twice the SDK's table.
const MOST_CHAIN_WORDS: usize = 1 << 22;
const WORDS_PER_CHAIN: usize = 8;
const MOST_SYNCED: usize = MAX_LANES as usize;

/// What a process may still ask, over all its rings.
pub struct Share {
    pub allowance: Allowance,
    chain_words: usize,
}

impl Share {
    pub fn new(pid: Pid) -> Self {
        Self {
            allowance: Allowance::new(pid),
            chain_words: MOST_CHAIN_WORDS,
        }
    }
}

#[derive(Default)]
struct Follower {
    reader: LaneReader,
    /// As the file last said.
    is_synced: bool,
}

/// What one reading of a ring has found.
#[derive(Default)]
pub struct Reading {
    /// The bytes that wait for the disk, with those of this reading.
    pub unwritten: usize,
    pub records: u64,
    /// The largest share of a lane that was full.
    pub fullest: f64,
    /// The threads that have written a sync point, by their own ids.
    pub synced: Vec<u32>,
}

pub struct SavedRing {
    number: u32,
    file: RingFile,
    lease: Option<Control>,
    last_try: Option<Instant>,
    followers: Vec<Follower>,
    /// The lane at which the allowance has last run out.
    first_lane: usize,
    chains: ChainCopies,
    saved_chains: SeededSet<ChainId>,
    losses_before: RingLosses,
}

impl SavedRing {
    pub fn new(number: u32, program: u32, file: RingFile, tick: &mut Tick) -> Result<Self> {
        let table = trampolines(file.ring())?;
        let ends = table.ranges().iter().flat_map(|it| [it.start, it.end]);
        tick.rings.push(RingStart {
            number,
            program,
            trampolines: ends.collect(),
        });
        let mut ring = Self {
            number,
            losses_before: losses(file.ring()),
            chains: file.chains(),
            file,
            lease: None,
            last_try: None,
            followers: Vec::new(),
            first_lane: 0,
            saved_chains: SeededSet::default(),
        };
        ring.renew(tick);
        Ok(ring)
    }

    pub fn inode(&self) -> u64 {
        self.file.inode
    }

    pub fn has_lease(&self) -> bool {
        self.lease.is_some()
    }

    /// Keeps the lease alive, or gets a new one.
    pub fn renew(&mut self, tick: &mut Tick) {
        if self.lease.is_some_and(|it| self.file.ring().renew(it)) {
            return;
        }
        self.give_up(tick);
        if (self.last_try).is_some_and(|last| last.elapsed() < TIME_BETWEEN_LEASES) {
            return;
        }
        self.last_try = Some(Instant::now());
        if self.file.try_lock() {
            let ring = self.file.ring();
            let follower = |lane| Follower {
                reader: LaneReader::at_head(lane),
                is_synced: false,
            };
            self.followers = ring.used_lanes().map(follower).collect();
            let keywords = Keywords::DISPATCH | Keywords::SPAWN_STACKS | Keywords::TIME;
            self.lease = Some(ring.lease(keywords));
        }
    }

    /// Ends the lease, and says in `tick` that no thread's state is known any more.
    pub fn give_up(&mut self, tick: &mut Tick) {
        if let Some(control) = self.lease.take() {
            self.file.ring().end_lease(control);
        }
        for lane in 0..std::mem::take(&mut self.followers).len() as u32 {
            // The next lease passes over what is written until then.
            let mut records = Vec::new();
            Record::Reset.encode(&mut records);
            tick.lanes.push(LaneNews {
                ring: self.number,
                lane,
                records,
                is_synced: false,
            });
        }
    }

    /// Empties the lanes into `tick`, whose time has been read before.
    pub fn read(&mut self, tick: &mut Tick, reading: &mut Reading, share: &mut Share) {
        let Some(control) = self.lease else {
            return;
        };
        let ring = self.file.ring();
        let mut is_sound = true;
        let first = std::mem::take(&mut self.first_lane);
        let mut has_stopped = false;
        for lane in (ring.used_lanes().skip(first)).chain(ring.used_lanes().take(first)) {
            let index = lane.index() as usize;
            if self.followers.len() <= index {
                self.followers.resize_with(index + 1, Follower::default);
            }
            let follower = &mut self.followers[index];
            if !share.allowance.may_work() {
                if !std::mem::replace(&mut has_stopped, true) {
                    self.first_lane = index;
                }
                // The file must not say that the thread is still where its last record has left it.
                if std::mem::take(&mut follower.is_synced) {
                    tick.lanes.push(LaneNews {
                        ring: self.number,
                        lane: lane.index(),
                        records: Vec::new(),
                        is_synced: false,
                    });
                }
                continue;
            }
            // Before the head: a drop that has been mended by now then shows as a reset.
            let is_synced =
                lane.control().synced.load(Acquire) == control.0 && holds(ring, control);
            let mut records = Vec::new();
            let read = (self.file).read_lane(lane, &mut follower.reader, lane.head(), &mut records);
            reading.unwritten += records.len();
            share.allowance.spend(match records.len() {
                0 => WORK_PER_LANE,
                bytes if reading.unwritten > LATE_BYTES => bytes * WORK_PER_LATE_BYTE,
                bytes => WORK_PER_READ + bytes * WORK_PER_BYTE,
            });
            reading.fullest =
                (reading.fullest).max(records.len() as f64 / self.file.lane_bytes() as f64);
            is_sound &= read.is_ok();
            for record in Records::new(&records) {
                reading.records += 1;
                match record {
                    Ok(Record::Metadata { thread, .. }) if reading.synced.len() < MOST_SYNCED => {
                        reading.synced.push(thread)
                    }
                    Ok(Record::ResumeCallstack(resume)) => {
                        let (saved, room) = (&mut self.saved_chains, &mut share.chain_words);
                        let unsaved = unsaved(&mut self.chains, resume.origin, saved, room);
                        (tick.chains).extend(unsaved.map(|it| Chain {
                            ring: self.number,
                            ..it
                        }));
                    }
                    Ok(_) => {}
                    Err(_) => is_sound = false,
                }
            }
            let is_synced = is_synced && read.is_ok();
            if std::mem::replace(&mut follower.is_synced, is_synced) != is_synced
                || !records.is_empty()
            {
                tick.lanes.push(LaneNews {
                    ring: self.number,
                    lane: lane.index(),
                    records,
                    is_synced,
                });
            }
        }
        if !is_sound {
            // Only a sync point can mend that, and a new lease brings one.
            self.give_up(tick);
        }
    }

    /// Adds what the app has lost since the attach.
    pub fn count_losses(&self, total: &mut RingLosses) {
        total.add_between(self.losses_before, losses(self.file.ring()));
    }
}

impl Drop for SavedRing {
    fn drop(&mut self) {
        self.give_up(&mut Tick::default());
        // Unless they are another agent's.
        if self.file.try_lock() {
            self.file.free_lanes();
        }
    }
}

/// An app that has ended the lease writes no more, and leaves `synced` as it is.
fn holds(ring: Ring<'_>, control: Control) -> bool {
    ring.header().control.load(Relaxed) == control.0
}

/// The entry `origin` and its ancestors, the oldest first, as far as they are new to `saved` and
/// there is `room`. A report counts the samples under any other.
fn unsaved(
    table: &mut ChainCopies,
    origin: ChainId,
    saved: &mut SeededSet<ChainId>,
    room: &mut usize,
) -> impl Iterator<Item = Chain> + use<> {
    let (mut chains, mut id) = (Vec::new(), origin);
    while id.0 >= ChainId::FIRST.0 && *room > 0 && !saved.contains(&id) {
        // An id without an entry costs a look too.
        *room = room.saturating_sub(WORDS_PER_CHAIN);
        let Some(entry) = table.entry(id) else {
            break;
        };
        *room = room.saturating_sub(entry.addresses().len());
        saved.insert(id);
        chains.push(Chain {
            ring: 0,
            id: id.0,
            parent: entry.parent.0,
            partial: entry.flags.partial,
            respawned: entry.flags.respawned,
            addresses: entry.addresses().collect(),
        });
        id = entry.parent;
    }
    chains.into_iter().rev()
}
