//! The payload of a block of events: ticks in Protocol Buffers, each after its length.

use prost::Message;

/// An empty part takes two bytes in the file and some fifty in memory.
const MOST_PARTS: usize = 1 << 20;
const VARINT: u8 = 0;

/// Takes the first tick off `block`. `None` if that is malformed.
pub fn take_tick(block: &mut &[u8]) -> Option<Tick> {
    let length = prost::decode_length_delimiter(&mut *block).ok()?;
    let bytes = block.split_off(..length)?;
    let mut rest = bytes;
    for _ in 0..MOST_PARTS {
        if rest.is_empty() {
            return Tick::decode(bytes).ok();
        }
        let key = prost::decode_length_delimiter(&mut rest).ok()?;
        let value = prost::decode_length_delimiter(&mut rest).ok()?;
        if key as u8 & 7 != VARINT {
            rest = rest.get(value..)?;
        }
    }
    None
}

/// One look at all processes. Each part may refer to those of earlier ticks and earlier fields.
#[derive(Clone, PartialEq, Message)]
pub struct Tick {
    /// The kernel's `CLOCK_MONOTONIC`, read before anything else.
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(message, repeated, tag = "2")]
    pub programs: Vec<Program>,
    #[prost(message, repeated, tag = "3")]
    pub threads: Vec<ThreadIds>,
    #[prost(message, repeated, tag = "4")]
    pub rings: Vec<RingStart>,
    #[prost(message, repeated, tag = "5")]
    pub chains: Vec<Chain>,
    #[prost(message, repeated, tag = "6")]
    pub lanes: Vec<LaneNews>,
    #[prost(message, repeated, tag = "7")]
    pub streams: Vec<StreamBytes>,
    /// All so far, whenever that has changed.
    #[prost(message, optional, tag = "8")]
    pub losses: Option<Losses>,
}

/// A process that has a ring or a .NET runtime.
#[derive(Clone, PartialEq, Message)]
pub struct Program {
    #[prost(uint32, tag = "1")]
    pub number: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(string, tag = "3")]
    pub name: String,
    /// How far its clock is ahead of the kernel's.
    #[prost(sint64, tag = "4")]
    pub clock_offset: i64,
    /// Its ids are not the recorder's, so a thread is known only by its [`ThreadIds`].
    #[prost(bool, tag = "5")]
    pub has_own_ids: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct ThreadIds {
    #[prost(uint32, tag = "1")]
    pub program: u32,
    /// In the recorder's PID namespace.
    #[prost(uint32, tag = "2")]
    pub seen: u32,
    /// In its records.
    #[prost(uint32, tag = "3")]
    pub own: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct RingStart {
    #[prost(uint32, tag = "1")]
    pub number: u32,
    #[prost(uint32, tag = "2")]
    pub program: u32,
    /// The start and the end of each.
    #[prost(uint64, repeated, tag = "3")]
    pub trampolines: Vec<u64>,
}

/// An entry of a ring's chain table. It comes after its parent.
#[derive(Clone, PartialEq, Message)]
pub struct Chain {
    #[prost(uint32, tag = "1")]
    pub ring: u32,
    #[prost(uint32, tag = "2")]
    pub id: u32,
    #[prost(uint32, tag = "3")]
    pub parent: u32,
    #[prost(bool, tag = "4")]
    pub partial: bool,
    #[prost(bool, tag = "5")]
    pub respawned: bool,
    #[prost(uint64, repeated, tag = "6")]
    pub addresses: Vec<u64>,
}

/// A lane that a tick does not mention is as it was.
#[derive(Clone, PartialEq, Message)]
pub struct LaneNews {
    #[prost(uint32, tag = "1")]
    pub ring: u32,
    #[prost(uint32, tag = "2")]
    pub lane: u32,
    /// Whole records.
    #[prost(bytes = "vec", tag = "3")]
    pub records: Vec<u8>,
    /// At the tick's time the thread had dropped nothing since the last of its records.
    #[prost(bool, tag = "4")]
    pub is_synced: bool,
}

/// The next bytes of one of a runtime's nettraces.
#[derive(Clone, PartialEq, Message)]
pub struct StreamBytes {
    #[prost(uint32, tag = "1")]
    pub program: u32,
    #[prost(uint32, tag = "2")]
    pub stream: u32,
    #[prost(bytes = "vec", tag = "3")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Losses {
    #[prost(uint64, tag = "1")]
    pub records_dropped: u64,
    #[prost(uint64, tag = "2")]
    pub threads_refused: u64,
    #[prost(uint64, tag = "3")]
    pub chains_refused: u64,
}
