//! The structures of `bpf/maps.h`, `bpf/threads.h` and `bpf/walk.h`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::machine::REGISTERS;

pub const POOL_WORDS: u32 = 1 << 24;
pub const SEGMENT_WORDS: u32 = 1 << 18;
pub const MAX_FRAMES: usize = 1024;
pub const PAGE_BYTES: usize = 4096;

pub const PROCESS_SAMPLED: u32 = 1;
pub const PROCESS_FOLLOWED: u32 = 2;
pub const PROCESS_MANAGED: u32 = 8;

pub const WALK_GUESSED: u16 = 1;
pub const WALK_FROM_STUB: u16 = 16;

pub const MESSAGE_SAMPLE: u32 = 0;
pub const MESSAGE_WALK: u32 = 1;
pub const MESSAGE_PAGE: u32 = 2;
pub const MESSAGE_RETURN: u32 = 3;

pub const ABSENCE_NONE: u16 = 0;
pub const ABSENCE_PREEMPTED: u16 = 2;

pub const EVIDENCE_IDLE: u16 = 1;
pub const EVIDENCE_LANE: u16 = 2;
pub const EVIDENCE_DISPATCH: u16 = 3;
pub const EVIDENCE_HEAP: u16 = 4;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct Process {
    pub flags: u32,
    pub serial: u32,
    pub image: u64,
    pub mappings: u32,
    pub mapping_count: u32,
    pub ring: u64,
    pub lease: u64,
    pub salt: u64,
}

// SAFETY: integers without padding, which `IntoBytes` checks.
unsafe impl aya::Pod for Process {}

/// What the BPF programs have counted.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, IntoBytes, Immutable)]
pub struct Counters {
    /// Samples taken.
    pub samples: u64,
    /// Those of them that did not fit in the buffer.
    pub samples_lost: u64,
    /// Those of them whose walk was left to the agent.
    pub stacks_copied: u64,
    /// Child processes that did not fit in the table of watched processes.
    pub children_refused: u64,
    /// Time spent taking the samples, and those at context switches.
    pub nanoseconds: u64,
    /// Departures from the CPU, out of what may be async code, that gave no sample.
    pub absences_unwalked: u64,
    /// Those of them that were skipped for their cost, turned out long, and were never sampled.
    pub absences_missed: u64,
    /// Those of them that did not fit in the buffer, and were never sampled.
    pub absences_unsent: u64,
    /// Departures of threads that did not fit in the table of threads.
    pub absences_refused: u64,
}

// SAFETY: integers without padding, which `IntoBytes` checks.
unsafe impl aya::Pod for Counters {}

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
pub struct Envelope {
    pub kind: u32,
    pub cpu: u32,
    pub time: u64,
}

/// What follows the envelope of a sample, up to its words.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
pub struct SampleHeader {
    pub image: u64,
    pub process: u32,
    pub thread: u32,
    pub own_thread: u32,
    pub serial: u32,
    pub kernel_frames: u16,
    pub user_frames: u16,
    pub evidence_words: u16,
    pub evidence: u16,
    pub walk_flags: u16,
    pub end: u16,
    pub cost: u32,
    pub absence: Absence,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
pub struct Absence {
    pub since: u64,
    pub task: u32,
    pub kind: u16,
    pub halvings: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
pub struct Walk {
    pub pc: u64,
    pub registers: [u64; REGISTERS],
    pub address_mask: u64,
    pub known: u32,
    pub indirect: u32,
    pub flags: u16,
    pub end: u16,
    pub padding: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
pub struct Thread {
    pub since: u64,
    pub last_suspect: u64,
    pub cpu_time: u64,
    pub report: u32,
    pub kind: u32,
}

// SAFETY: integers without padding, which `IntoBytes` checks.
unsafe impl aya::Pod for Thread {}

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes)]
pub struct Sleeper {
    pub absence: Absence,
    pub description: Process,
    pub process: u32,
    pub thread: u32,
    pub own_thread: u32,
    pub is_news: u32,
    pub walk: Walk,
}
