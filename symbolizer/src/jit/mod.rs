//! Names generated code from a perf map or a jitdump, read piece by piece as it grows.
//!
//! ```
//! use awaitscope_symbolizer::jit::{JitCode, Span};
//!
//! let mut code = JitCode::perf_map();
//! code.push(b"1000 80 JS:*total /app/cart.js:10:5\n", Span { from: 0, to: 10 })?;
//! let frame = code.find(0x1040, Span::at(20)).unwrap();
//! assert_eq!((&*frame.name, frame.line), ("total", Some(10)));
//! # Ok::<(), awaitscope_symbolizer::jit::JitError>(())
//! ```
//!
//! **Strategy.** Addresses are used again, so each entry has a lifetime: from when it was made until
//! another overlaps it. A jitdump states the times. For a perf map they are known only as well as the
//! caller knows when each piece was written. Where two functions fit, there is no name.
//!
//! **Gaps.** Neither format says that code was freed. A jitdump's unwind rules are not read.

mod dump;
mod index;
mod lines;
mod name;
mod perf_map;

use std::sync::Arc;

use self::dump::Dump;
pub use self::dump::{Clock, process_of_dump};
use self::index::Index;
use self::perf_map::PerfMap;
pub use self::perf_map::is_perf_map;

/// Some time between two others, in the nanoseconds of the samples' clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The earliest.
    pub from: u64,
    /// The latest.
    pub to: u64,
}

impl Span {
    /// Nothing is known of the time.
    pub const ANY: Self = Self {
        from: 0,
        to: u64::MAX,
    };

    /// Exactly `time`.
    pub const fn at(time: u64) -> Self {
        Self {
            from: time,
            to: time,
        }
    }
}

/// A place in a generated function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitFrame {
    /// The function, as its programmer wrote it.
    pub name: Arc<str>,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The line of the code if that is known, or else of the function's start.
    pub line: Option<u32>,
}

/// Why the rest of a file is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JitError {
    /// The header is of something else.
    #[error("it is not a jitdump of this byte order")]
    NoDump,
    /// There is no telling where the next record starts.
    #[error("it has a damaged record")]
    Damaged,
    /// The memory for one file's names is used up.
    #[error("it describes more code than there is memory for")]
    TooLarge,
}

enum Parser {
    PerfMap(PerfMap),
    Dump(Dump),
}

/// What one file has said so far.
pub struct JitCode {
    parser: Parser,
    index: Index,
    /// When the last piece was written, and when its entries may have been made.
    written: Span,
    made: Span,
    /// The file is a series of snapshots, and the one before this was done by then.
    last_snapshot: Option<u64>,
}

impl JitCode {
    /// For a perf map.
    pub fn perf_map() -> Self {
        Self::new(Parser::PerfMap(PerfMap::default()))
    }

    /// For a jitdump. Without a `clock`, its records are timed as a perf map's lines are.
    pub fn dump(clock: Option<Clock>) -> Self {
        Self::new(Parser::Dump(Dump::new(clock)))
    }

    fn new(parser: Parser) -> Self {
        Self {
            parser,
            index: Index::default(),
            written: Span::default(),
            made: Span::default(),
            last_snapshot: None,
        }
    }

    /// Promises that no earlier time is asked for, which saves the memory of what was replaced by then.
    pub fn wanted_from(mut self, time: u64) -> Self {
        self.index.wanted_from = time;
        self
    }

    /// Takes the next bytes, which may end anywhere. After an error, only [`give_up`](Self::give_up)
    /// is of use.
    pub fn push(&mut self, bytes: &[u8], written: Span) -> Result<(), JitError> {
        if written != self.written {
            let was_torn = match &self.parser {
                Parser::PerfMap(parser) => parser.is_inside_line(),
                Parser::Dump(parser) => parser.is_inside_record(),
            };
            // Who tears an entry has a buffer, where the next ones wait from that write on.
            let buffered_since = was_torn.then_some(self.written.from);
            let earlier = buffered_since.into_iter().chain(self.last_snapshot);
            self.made = Span {
                from: earlier.fold(written.from, u64::min),
                to: written.to,
            };
            self.written = written;
        }
        match &mut self.parser {
            Parser::PerfMap(parser) => parser.push(bytes, self.made, &mut self.index),
            Parser::Dump(parser) => parser.push(bytes, self.made, &mut self.index),
        }
    }

    /// The file was begun anew by `time`, as a JVM does for each snapshot. The next bytes are its first.
    pub fn restart(&mut self, time: u64) {
        self.index.end_all(time);
        self.last_snapshot = (self.written != Span::default()).then_some(self.written.to);
        self.parser = match &self.parser {
            Parser::PerfMap(_) => Parser::PerfMap(PerfMap::default()),
            Parser::Dump(parser) => Parser::Dump(Dump::new(parser.clock)),
        };
    }

    /// The rest cannot be read, and may have replaced any code from `time` on.
    pub fn give_up(&mut self, time: u64) {
        self.index.end_all(time);
    }

    /// What was at `address` at all of the times in `sampled`.
    pub fn find(&self, address: u64, sampled: Span) -> Option<JitFrame> {
        self.index.find(address, sampled)
    }

    /// The time of the newest entry. A writer's buffer may hold later ones.
    pub fn newest(&self) -> u64 {
        self.index.newest
    }
}
