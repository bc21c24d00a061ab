//! The async profiler of .NET 11: its records, and their join with samples.
//!
//! **Strategy.** When a dispatcher resumes a chain of continuations, the runtime records the chain.
//! A sample finds its thread's innermost dispatcher in the records, and how far that has got from
//! the continuation wrapper on its stack (runtime async) or the boxes on it (state machines). The
//! records' own count and the sampled method must agree, or the sample gets no callers. A chain
//! stops at `WhenAll`, at an iterator and between the two kinds; there it goes on in the chain that
//! was running when it was created. [`Joiner`] does all this, for a live process and for files.
//!
//! **Assumptions.** The runtime's names for its wrappers, dispatchers and boxes. Thread ids and
//! times are the target's own.
//!
//! **Gaps.** A creator has a line only if it went on to suspend, and its IL tells where. The
//! methods that it had called and that had not yet suspended are missing. Work that `Task.Run`
//! starts has no creator. A chain is cut at 255 frames.
//! The preview layout is written from its source, and was never tried on a runtime.

mod decode;
mod frame;
mod inbox;
mod joiner;
mod landmarks;
mod lineage;
mod place;
mod reason;
mod record;
mod source;
mod threads;
mod timeline;
mod waits;

pub mod bridge;

pub use decode::Decoder;
pub use frame::{Frame, Position};
pub use joiner::{Joined, Joiner, Sample, Stats};
pub use reason::Reason;
pub use record::{Buffer, Callstack, ContextId, Continuation, Kind, Record};
pub use source::{Message, Stream, buffer_of, join_file, time_file};

/// The provider to ask for, with [`KEYWORDS`] and [`LEVEL`].
pub const PROVIDER: &str = "System.Runtime.CompilerServices.AsyncProfilerEventSource";
/// Informational.
pub const LEVEL: u32 = 4;
/// For both kinds: creates, resume callstacks, suspends, completions and unwinds.
///
/// The wrappers make the completions of runtime-async methods (0x200) needless for a sample, but a
/// create has no wrapper: without them, only the root of a creator's chain is sure.
pub const KEYWORDS: u64 = 0x2_F65D;
