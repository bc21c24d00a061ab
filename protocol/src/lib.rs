//! The async records of awaitscope and both ends of the ring that carries them.
//!
//! Apps link this crate, so it has no dependencies and makes no system calls. `docs/ring.md`
//! specifies the bytes.
//!
//! ```
//! use awaitscope_protocol::{Geometry, HeapRing, LaneReader, LaneWriter, Record, Records};
//!
//! let memory = HeapRing::new(Geometry::SMALL);
//! let ring = memory.ring();
//! let lane = ring.lane(0).unwrap();
//!
//! assert!(LaneWriter::write(lane, |batch| batch.push(&Record::Wrapped { times: 2 })));
//!
//! let mut bytes = Vec::new();
//! LaneReader::at_head(lane).read_until(lane, lane.head(), &mut bytes).unwrap();
//! assert!(bytes.is_empty(), "a new reader starts after what is already there");
//!
//! LaneReader::default().read_until(lane, lane.head(), &mut bytes).unwrap();
//! assert_eq!(Records::new(&bytes).next(), Some(Ok(Record::Wrapped { times: 2 })));
//! ```

mod callstack;
mod chains;
mod control;
mod decode;
mod encode;
mod lane;
pub mod layout;
#[cfg(all(test, awaitscope_loom))]
mod models;
mod record;
mod ring;
pub mod tasks;
mod varint;

#[cfg(all(test, awaitscope_loom))]
use loom::sync::atomic;
#[cfg(not(all(test, awaitscope_loom)))]
use std::sync::atomic;

pub use callstack::{Callstack, Frame, Frames};
pub use chains::{ChainEntry, ChainFlags, ChainId, ChainTable, Chains, Label};
pub use control::{Control, Keywords};
pub use decode::{Malformed, Records};
pub use encode::Sink;
pub use lane::{Batch, Lane, LaneCorrupt, LaneReader, LaneWriter};
pub use layout::{Geometry, HeaderError, TrampolineTable};
pub use record::{Record, Resume, Stretch, Taker};
pub use ring::{HeapRing, Ring};
pub use tasks::{OffTime, Spot, TaskId};

/// How many trampolines a producer has. Continuation `n` runs through slot `n % TRAMPOLINES`.
pub const TRAMPOLINES: usize = 32;

/// The most frames that one record holds. Longer chains go on in append records.
pub const MAX_RECORD_FRAMES: usize = 255;

/// The most continuations that a dispatcher describes at once, over all its records.
pub const MAX_CHAIN_FRAMES: usize = 1024;

/// The name of a ring's memfd starts with this.
pub const MEMFD_PREFIX: &str = "awaitscope";
