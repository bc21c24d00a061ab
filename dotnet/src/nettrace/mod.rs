//! A streaming reader of nettrace 4, 5 and 6. It does no I/O: push bytes as they come.
//!
//! Events come in the order of the stream, which is the order of time for each capturing thread but
//! not between threads. Field descriptions and activity ids are passed over: all
//! events that awaitscope asks for have layouts that it knows.
//!
//! ```
//! use awaitscope_dotnet::nettrace::{Error, Item, Reader};
//!
//! let mut reader = Reader::default();
//! let mut events = 0;
//! let mut count = |item: Item<'_>| events += u32::from(matches!(item, Item::Event(_)));
//! reader.push(b"Nettrace", &mut count)?;
//! assert_eq!(reader.finish(&mut count), Err(Error::Cut { offset: 8 }));
//! # Ok::<(), Error>(())
//! ```

mod blocks;
mod cursor;
mod framing;
mod reader;
mod rows;
mod sequence;
mod stacks;

use std::sync::Arc;

pub use cursor::{Cursor, Malformed};
pub use reader::Reader;

/// The first bytes of every nettrace.
pub const MAGIC: &[u8; 8] = b"Nettrace";

/// What holds for a whole trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trace {
    /// The traced process, as it sees itself. Format 6 may leave it out.
    pub process: Option<u32>,
    /// When the session began.
    pub start: u64,
    /// How fast the runtime's clock ticks. It is not 0.
    pub ticks_per_second: u64,
}

/// Ticks of the runtime's clock in nanoseconds. On Linux that clock is `CLOCK_MONOTONIC`.
pub(crate) fn nanoseconds(ticks: u64, ticks_per_second: u64) -> u64 {
    const BILLION: u64 = 1_000_000_000;
    if ticks_per_second == BILLION {
        return ticks;
    }
    let exact = u128::from(ticks) * u128::from(BILLION) / u128::from(ticks_per_second.max(1));
    exact.try_into().unwrap_or(u64::MAX)
}

/// A type of event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventKind {
    /// Such as `Microsoft-Windows-DotNETRuntime`.
    pub provider: String,
    /// Its number within the provider.
    pub id: u32,
    /// Later versions add fields at the end.
    pub version: u32,
    /// Empty for the events of the native runtime.
    pub name: String,
}

/// One event.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// Its type.
    pub kind: &'a EventKind,
    /// The thread that it is about, as the target sees it; 0 if the trace does not say.
    pub thread: u64,
    /// `CLOCK_MONOTONIC` nanoseconds.
    pub time: u64,
    /// No later event of the stream is older than this one.
    pub sorted: bool,
    /// The return addresses of its managed frames, leaf first, if the session has asked for them.
    pub stack: Option<&'a Arc<[u64]>>,
    /// Its fields, packed. [`Cursor`] reads them.
    pub payload: &'a [u8],
}

/// Events that the runtime had no room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dropped {
    /// The thread that tried to write them, as the target sees it.
    pub thread: u64,
    /// How many.
    pub count: u32,
    /// They are no older than this: the time of that thread's last event before them, or 0.
    pub after: u64,
    /// They are no newer than this.
    pub before: u64,
}

/// What a stream holds.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// An event.
    Event(Event<'a>),
    /// A gap. It comes before the event that shows it.
    Dropped(Dropped),
}

/// Why a stream cannot be read any further. All that came before it is sound.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The magic number is missing.
    #[error("this is not a nettrace")]
    NotNettrace,
    /// The stream asks for a newer reader.
    #[error("the nettrace has a format newer than 6 ({0}); upgrade awaitscope")]
    Version(String),
    /// The bytes do not follow the format.
    #[error("the nettrace is damaged in the block at byte {offset}; what came before is kept")]
    Damaged {
        /// Where the block starts.
        offset: u64,
    },
    /// The stream ended inside a block.
    #[error("the nettrace is cut in mid-block at byte {offset}; what came before is kept")]
    Cut {
        /// How many bytes there were.
        offset: u64,
    },
    /// The stream ended between two blocks, without its end mark.
    #[error(
        "the nettrace ends at byte {offset} with no end mark, as when its process is killed; what came before is kept"
    )]
    Unfinished {
        /// How many bytes there were.
        offset: u64,
    },
}
