//! Where everything lies in a ring. `ebpf/bpf/ring.h` repeats the offsets that the sampler reads.

use std::fmt;
use std::mem::offset_of;
use std::ops::Range;

use crate::TRAMPOLINES;
use crate::atomic::{AtomicI32, AtomicU32, AtomicU64};
use crate::tasks::MAX_SLOTS;

/// The first eight bytes of a ring.
pub const MAGIC: u64 = u64::from_le_bytes(*b"AWSCRING");
/// The format that this crate writes, and the newest that it reads.
pub const VERSION: u32 = 1;
/// The size of the [`Header`], with padding.
pub const HEADER_BYTES: usize = 4096;
/// The most lanes that a ring can have.
pub const MAX_LANES: u32 = 2048;

/// A thread's directory entry is in bucket `thread id % DIRECTORY_BUCKETS`.
pub(crate) const DIRECTORY_BUCKETS: usize = 256;
pub(crate) const BUCKET_ENTRIES: usize = 16;
pub(crate) const DIRECTORY_OFFSET: usize = HEADER_BYTES;
pub(crate) const LANE_CONTROLS_OFFSET: usize = 0x9000;
pub(crate) const CHAINS_OFFSET: usize = 0x5_0000;
/// The size of a slot of the task table.
pub const SLOT_BYTES: usize = 128;

/// The sizes of the chain table and of a lane are multiples of the largest page.
const ALIGNMENT: u32 = 64 << 10;

/// The start of a ring.
#[repr(C)]
#[derive(Debug, Default)]
pub struct Header {
    pub(crate) magic: AtomicU64,
    pub(crate) version: AtomicU32,
    pub(crate) lanes: AtomicU32,
    pub(crate) lane_bytes: AtomicU32,
    pub(crate) chain_bytes: AtomicU32,
    /// The process that writes the ring, by the id that it sees itself, or 0. The child of a `fork`
    /// maps its parent's ring for a while.
    pub process: AtomicU64,
    pub(crate) slots: AtomicU32,
    /// What the producer promises, such as [`Header::NEEDS_NO_RECORDS`].
    pub promises: AtomicU32,
    _pad_to_control: [AtomicU32; 6],
    /// The [`Control`](crate::Control) word. Every poll reads it, so it has a cache line to itself.
    pub control: AtomicU64,
    _pad_to_heartbeat: [AtomicU64; 7],
    /// The agent keeps changing this. When it stands still, the app ends the lease.
    pub heartbeat: AtomicU64,
    /// How many leases there have been.
    pub leases: AtomicU64,
    /// When the lease began, by the app's `CLOCK_MONOTONIC`. No wait is counted before that.
    pub began: AtomicU64,
    _pad_to_counters: [AtomicU64; 5],
    /// One more than the highest lane that ever had an owner.
    pub lanes_used: AtomicU64,
    /// Threads that found no free lane or directory entry.
    pub threads_refused: AtomicU64,
    /// Spawns whose stack did not fit in the chain table.
    pub chains_refused: AtomicU64,
    /// One more than the highest slot of the task table that ever had an owner.
    pub slots_used: AtomicU64,
    /// Tasks and branches that found no free slot.
    pub slots_refused: AtomicU64,
    /// Counts up while a thread has too many waits to time each. It then goes by the heartbeat.
    pub hurry: AtomicU64,
    _pad_to_trampolines: [AtomicU64; 2],
    pub(crate) trampolines: [[AtomicU64; 2]; TRAMPOLINES],
}

impl Header {
    /// Each thread with a lane keeps its dispatchers where the sampler can read them, and the app
    /// ends a dead agent's lease even if that asks for no records.
    pub const NEEDS_NO_RECORDS: u32 = 1;
}

/// The state of one lane. The app writes the first cache line, the agent the second.
#[repr(C)]
#[derive(Debug, Default)]
pub struct LaneControl {
    pub(crate) head: AtomicU64,
    /// The control word under which the lane's records describe its thread, or 0 after a drop.
    pub synced: AtomicU64,
    /// The address of the thread's pointer to its innermost [`Dispatch`].
    pub innermost: AtomicU64,
    /// Records that did not fit, over all owners.
    pub dropped: AtomicU64,
    pub(crate) owner: AtomicU64,
    _pad_to_tail: [AtomicU64; 3],
    pub(crate) tail: AtomicU64,
    _pad_to_end: [AtomicU64; 7],
}

/// What the sampler reads of a dispatcher, unless the lane's records say what its thread runs.
/// It lies in the app's own memory, not in the ring.
#[repr(C)]
#[derive(Debug, Default)]
pub struct Dispatch {
    /// The address of the [`Link`] that runs or is next to run, or 0.
    pub current: AtomicU64,
    /// As [`Resume::origin`](crate::Resume::origin).
    pub origin: AtomicU32,
    /// As [`Resume::depth`](crate::Resume::depth).
    pub depth: u32,
}

/// A continuation in the app's own memory.
#[repr(C)]
#[derive(Debug)]
pub struct Link {
    /// The address of the link that waits for this one, or 0.
    pub caller: AtomicU64,
    /// As [`Frame::address`](crate::Frame::address).
    pub address: AtomicU64,
    /// As [`Frame::state`](crate::Frame::state).
    pub state: AtomicI32,
}

#[cfg(not(all(test, awaitscope_loom)))]
const _: () = {
    assert!(offset_of!(Header, process) == 24);
    assert!(offset_of!(Header, slots) == 32);
    assert!(offset_of!(Header, promises) == 36);
    assert!(offset_of!(Header, control) == 64);
    assert!(offset_of!(Header, heartbeat) == 128);
    assert!(offset_of!(Header, lanes_used) == 192);
    assert!(offset_of!(Header, trampolines) == 256);
    assert!(offset_of!(LaneControl, tail) == 64 && size_of::<LaneControl>() == 128);
    assert!(DIRECTORY_OFFSET + DIRECTORY_BUCKETS * BUCKET_ENTRIES * 8 == LANE_CONTROLS_OFFSET);
    assert!(LANE_CONTROLS_OFFSET + MAX_LANES as usize * size_of::<LaneControl>() <= CHAINS_OFFSET);
    // Lanes are protected and freed one by one, with pages of any size.
    assert!(CHAINS_OFFSET.is_multiple_of(ALIGNMENT as usize));
};

/// The sizes that a producer chooses. A value of this type has been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub(crate) lanes: u32,
    pub(crate) lane_bytes: u32,
    pub(crate) chain_bytes: u32,
    pub(crate) slots: u32,
}

impl Geometry {
    /// The usual ring: 656 MiB of address space, of which only what is written takes memory.
    pub const DEFAULT: Self = Self {
        lanes: MAX_LANES,
        lane_bytes: 256 << 10,
        chain_bytes: 16 << 20,
        slots: MAX_SLOTS,
    };

    /// A ring of 10 MiB, for apps that are short of address space.
    pub const SMALL: Self = Self {
        lanes: 128,
        lane_bytes: ALIGNMENT,
        chain_bytes: 1 << 20,
        slots: 4096,
    };

    /// Reads the geometry from a copy of the start of a file of `file_bytes` bytes.
    pub fn parse(header: &[u8], file_bytes: u64) -> Result<Self, HeaderError> {
        let field = |offset: usize| {
            let bytes = header.get(offset..).and_then(<[u8]>::first_chunk);
            bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes))
        };
        if !header.starts_with(&MAGIC.to_le_bytes()) {
            return Err(HeaderError::NotReady);
        }
        let version = field(offset_of!(Header, version));
        if version != VERSION {
            return Err(HeaderError::Version(version));
        }
        let geometry = Self {
            lanes: field(offset_of!(Header, lanes)),
            lane_bytes: field(offset_of!(Header, lane_bytes)),
            chain_bytes: field(offset_of!(Header, chain_bytes)),
            slots: field(offset_of!(Header, slots)),
        };
        let allowed =
            |bytes: u32, most| bytes.is_power_of_two() && (ALIGNMENT..=most).contains(&bytes);
        let sound = (1..=MAX_LANES).contains(&geometry.lanes)
            && allowed(geometry.lane_bytes, 16 << 20)
            && allowed(geometry.chain_bytes, 256 << 20)
            && geometry.slots <= MAX_SLOTS
            && geometry.total_bytes() as u64 <= file_bytes;
        sound.then_some(geometry).ok_or(HeaderError::Geometry)
    }

    /// The ring up to the chain table: its header, and the state of its lanes. A reader that copies
    /// the rest out of the file maps only this.
    pub fn head(self) -> Self {
        Self {
            lanes: self.lanes,
            lane_bytes: 0,
            chain_bytes: 0,
            slots: 0,
        }
    }

    /// The size of the whole ring.
    pub fn total_bytes(&self) -> usize {
        self.slots_range(self.slots).end
    }

    /// Where the records of all lanes lie.
    #[inline]
    pub fn lanes_range(&self) -> Range<usize> {
        self.chains_range().end..self.lane_range(self.lanes).start
    }

    /// Where the first `count` slots of the task table lie. It ends the ring.
    #[inline]
    pub fn slots_range(&self, count: u32) -> Range<usize> {
        let start = self.lanes_range().end;
        start..start + count.min(self.slots) as usize * SLOT_BYTES
    }

    /// Where the chain table lies.
    #[inline]
    pub fn chains_range(&self) -> Range<usize> {
        CHAINS_OFFSET..CHAINS_OFFSET + self.chain_bytes as usize
    }

    /// Where the records of lane `index` lie.
    #[inline]
    pub fn lane_range(&self, index: u32) -> Range<usize> {
        let lane_bytes = self.lane_bytes as usize;
        let start = self.chains_range().end + index as usize * lane_bytes;
        start..start + lane_bytes
    }
}

/// Why a file is not a ring that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderError {
    /// The magic number is missing. A producer writes it last.
    NotReady,
    /// The ring has another format version.
    Version(u32),
    /// The sizes are out of range or larger than the file.
    Geometry,
}

impl fmt::Display for HeaderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotReady => f.write_str("its ring has no header"),
            Self::Version(version) => write!(
                f,
                "its ring has format {version} and this awaitscope reads format {VERSION}; upgrade awaitscope"
            ),
            Self::Geometry => f.write_str("the sizes in its ring's header are impossible"),
        }
    }
}

impl std::error::Error for HeaderError {}

/// The address range of each trampoline, by slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrampolineTable {
    ranges: [Range<u64>; TRAMPOLINES],
    span: Range<u64>,
}

impl TrampolineTable {
    /// A table of these ranges.
    pub fn new(ranges: [Range<u64>; TRAMPOLINES]) -> Self {
        let start = ranges.iter().map(|range| range.start).min().unwrap_or(0);
        let end = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        let span = start..end;
        Self { ranges, span }
    }

    /// The ranges, by slot.
    pub fn ranges(&self) -> &[Range<u64>; TRAMPOLINES] {
        &self.ranges
    }

    /// Whether no two slots share an address. A linker that folded them would make slots lie.
    pub fn is_distinct(&self) -> bool {
        let mut sorted = self.ranges.clone();
        sorted.sort_by_key(|range| range.start);
        sorted.iter().all(|range| !range.is_empty())
            && sorted.windows(2).all(|pair| pair[0].end <= pair[1].start)
    }

    /// The slot of the trampoline that holds `address`.
    #[inline]
    pub fn slot_of(&self, address: u64) -> Option<u8> {
        if !self.span.contains(&address) {
            return None;
        }
        let slot = self
            .ranges
            .iter()
            .position(|range| range.contains(&address))?;
        Some(slot as u8)
    }
}
