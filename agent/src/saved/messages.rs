//! The protobuf messages in a capture's blocks of the profile. `docs/captures.md` specifies them.

use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

use crate::cli::Mode;
use crate::profile::Kind;

/// By their numbers.
pub const MODES: [Mode; 3] = [Mode::Cpu, Mode::Wait, Mode::Wall];
pub const KINDS: [Kind; 4] = [Kind::Native, Kind::Managed, Kind::Kernel, Kind::Marker];

/// With these, the work that a file causes stays in proportion to its content.
pub const MAX_TEXT_BYTES: usize = 64 << 10;
pub const MAX_DEPTH: u32 = 64 << 10;
pub const MAX_LABELS: usize = 64;
/// Of a block. An empty one takes two bytes, which compress to nothing, and up to 150 in memory.
const MAX_FIELDS: usize = 1 << 22;

/// Texts, frames, nodes and threads are each numbered from 1, through all blocks. 0 is none.
#[derive(Message)]
pub struct Block {
    #[prost(message, optional, tag = 1)]
    pub header: Option<Header>,
    #[prost(string, repeated, tag = 2)]
    pub texts: Vec<String>,
    #[prost(message, repeated, tag = 3)]
    pub frames: Vec<Frame>,
    /// A node's own number less its caller's.
    #[prost(uint32, repeated, tag = 4)]
    pub node_callers: Vec<u32>,
    #[prost(uint32, repeated, tag = 5)]
    pub node_frames: Vec<u32>,
    #[prost(bytes = "vec", tag = 6)]
    pub node_flags: Vec<u8>,
    #[prost(message, repeated, tag = 7)]
    pub threads: Vec<Thread>,
    #[prost(message, repeated, tag = 8)]
    pub samples: Vec<Samples>,
    /// The groups of drafts that no longer count.
    #[prost(uint32, repeated, tag = 9)]
    pub settled: Vec<u32>,
    #[prost(message, optional, tag = 10)]
    pub summary: Option<Summary>,
}

impl Block {
    /// `None` if it is malformed, or has too many fields.
    pub fn read(payload: &[u8]) -> Option<Self> {
        let mut rest = payload;
        for _ in 0..MAX_FIELDS {
            if rest.is_empty() {
                return Self::decode(payload).ok();
            }
            let (tag, wire_type) = decode_key(&mut rest).ok()?;
            skip_field(wire_type, tag, &mut rest, DecodeContext::default()).ok()?;
        }
        None
    }
}

#[derive(Message)]
pub struct Header {
    #[prost(string, tag = 1)]
    pub title: String,
    /// Nanoseconds since 1970.
    #[prost(uint64, tag = 2)]
    pub start: u64,
    /// `CLOCK_MONOTONIC` at that moment.
    #[prost(uint64, tag = 3)]
    pub clock: u64,
    #[prost(uint64, tag = 4)]
    pub period: u64,
    #[prost(uint32, tag = 5)]
    pub mode: u32,
    /// Nothing was joined, so the logical stacks are the physical ones.
    #[prost(bool, tag = 6)]
    pub is_physical: bool,
}

#[derive(Message)]
pub struct Frame {
    #[prost(uint32, tag = 1)]
    pub name: u32,
    #[prost(uint32, tag = 2)]
    pub kind: u32,
    #[prost(uint32, tag = 3)]
    pub module: u32,
    #[prost(uint32, tag = 4)]
    pub file: u32,
    #[prost(uint32, optional, tag = 5)]
    pub line: Option<u32>,
    #[prost(uint32, tag = 6)]
    pub closures: u32,
}

#[derive(Message)]
pub struct Thread {
    #[prost(uint32, tag = 1)]
    pub pid: u32,
    #[prost(uint32, tag = 2)]
    pub process_name: u32,
    #[prost(uint32, tag = 3)]
    pub id: u32,
    #[prost(uint32, tag = 4)]
    pub name: u32,
    /// Of the process: each name, then its value.
    #[prost(uint32, repeated, tag = 5)]
    pub labels: Vec<u32>,
}

/// In columns, which compress best.
#[derive(Message)]
pub struct Samples {
    /// The group of drafts that they are of, or 0.
    #[prost(uint32, tag = 1)]
    pub draft: u32,
    /// Each less the one before; the first since the start.
    #[prost(sint64, repeated, tag = 2)]
    pub times: Vec<i64>,
    #[prost(uint32, repeated, tag = 3)]
    pub threads: Vec<u32>,
    #[prost(bytes = "vec", tag = 4)]
    pub activities: Vec<u8>,
    #[prost(uint32, repeated, tag = 5)]
    pub logical: Vec<u32>,
    #[prost(uint32, repeated, tag = 6)]
    pub physical: Vec<u32>,
    #[prost(uint64, repeated, tag = 7)]
    pub weights: Vec<u64>,
}

/// Of all so far. The last one counts.
#[derive(Message)]
pub struct Summary {
    #[prost(uint64, tag = 1)]
    pub duration: u64,
    /// JSON, as `--stats` writes it.
    #[prost(string, tag = 2)]
    pub stats: String,
    #[prost(string, repeated, tag = 3)]
    pub notes: Vec<String>,
    #[prost(string, repeated, tag = 4)]
    pub problems: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_of_endless_empty_fields_is_refused_before_it_takes_memory() {
        const NO_SAMPLES: [u8; 2] = [8 << 3 | 2, 0];
        let read = |count| Block::read(&NO_SAMPLES.repeat(count)).map(|it| it.samples.len());
        assert_eq!([1000, MAX_FIELDS + 1].map(read), [Some(1000), None]);
    }
}
