//! A jitdump, as `tools/perf/Documentation/jitdump-specification.txt` in Linux describes it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::index::{Function, Index, Made};
use super::lines::Lines;
use super::name::{self, MAX_NAME_BYTES};
use super::{JitError, Span};

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER_BYTES: usize = 40;
const ARCH_TIMESTAMP: u64 = 1;

const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const CLOSE: u32 = 3;
/// Type, size and time.
const RECORD_HEADER_BYTES: usize = 16;
const LOAD_NAME_OFFSET: usize = 56;
const MOVE_BYTES: usize = 64;
const DEBUG_ENTRIES_OFFSET: usize = 32;

const MAX_DEBUG_BYTES: usize = 1 << 20;
/// Threads that compile at once may write between another's lines and its code.
const MAX_WAITING_LINES: usize = 16;
/// How far a time may be outside the life of the process, and still be by its clock.
const LEEWAY: u64 = 1_000_000_000;

/// How a process's `CLOCK_MONOTONIC` relates to the samples' clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// How far it is ahead, in nanoseconds. A time namespace sets this.
    pub ahead: i64,
    /// When the process started, by the samples' clock.
    pub started: u64,
}

/// If `bytes` start as a jitdump does: its process's id, as that process sees it.
pub fn process_of_dump(bytes: &[u8]) -> Option<u32> {
    (bytes.len() >= FILE_HEADER_BYTES && word(bytes, 0) == MAGIC).then(|| word(bytes, 20))
}

/// A field past the end of `bytes` is 0.
pub(super) fn word(bytes: &[u8], offset: usize) -> u32 {
    let field = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    field.map_or(0, |field| u32::from_ne_bytes(*field))
}

pub(super) fn long(bytes: &[u8], offset: usize) -> u64 {
    let field = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    field.map_or(0, |field| u64::from_ne_bytes(*field))
}

struct Header {
    process: u32,
    counts_cycles: bool,
}

pub struct Dump {
    pub clock: Option<Clock>,
    header: Option<Header>,
    /// The start of a record of which too little has come.
    unread: Vec<u8>,
    /// What is left of a record that has said enough.
    to_skip: usize,
    /// Debug records whose code has not come yet.
    lines: VecDeque<Vec<u8>>,
}

impl Dump {
    pub fn new(clock: Option<Clock>) -> Self {
        Self {
            clock,
            header: None,
            unread: Vec::new(),
            to_skip: 0,
            lines: VecDeque::new(),
        }
    }

    pub fn is_inside_record(&self) -> bool {
        self.to_skip > 0 || !self.unread.is_empty()
    }

    pub fn push(&mut self, bytes: &[u8], seen: Span, index: &mut Index) -> Result<(), JitError> {
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend(bytes);
        let mut rest = &unread[..];
        loop {
            let skipped = self.to_skip.min(rest.len());
            (self.to_skip, rest) = (self.to_skip - skipped, &rest[skipped..]);
            let taken = match self.header {
                None => self.take_header(rest)?,
                Some(_) => self.take_record(rest, seen, index)?,
            };
            match taken {
                Some(size) => self.to_skip = size,
                None => break,
            }
        }
        self.unread = rest.into();
        Ok(())
    }

    /// Returns its size, or `None` if more of it must come.
    fn take_header(&mut self, bytes: &[u8]) -> Result<Option<usize>, JitError> {
        if bytes.len() < FILE_HEADER_BYTES {
            return Ok(None);
        }
        self.header = Some(Header {
            process: process_of_dump(bytes).ok_or(JitError::NoDump)?,
            counts_cycles: long(bytes, 32) & ARCH_TIMESTAMP != 0,
        });
        Ok(Some(FILE_HEADER_BYTES.max(word(bytes, 8) as usize)))
    }

    /// As `take_header`. A load does not wait for its machine code, which may stay in a buffer.
    fn take_record(
        &mut self,
        bytes: &[u8],
        seen: Span,
        index: &mut Index,
    ) -> Result<Option<usize>, JitError> {
        if bytes.len() < RECORD_HEADER_BYTES {
            return Ok(None);
        }
        let (kind, size) = (word(bytes, 0), word(bytes, 4) as usize);
        let least = match kind {
            LOAD => LOAD_NAME_OFFSET + 1,
            MOVE => MOVE_BYTES,
            DEBUG_INFO => DEBUG_ENTRIES_OFFSET,
            _ => RECORD_HEADER_BYTES,
        };
        if size < least {
            return Err(JitError::Damaged);
        }
        if bytes.len() < least {
            return Ok(None);
        }
        let record = &bytes[..size.min(bytes.len())];
        let made = self.time(long(record, 8), seen);
        // A forked child writes to the same file.
        let is_own = self.header.as_ref().map(|it| it.process) == Some(word(record, 16));
        match kind {
            LOAD if is_own => {
                let text = &record[LOAD_NAME_OFFSET..];
                let text = &text[..text.len().min(MAX_NAME_BYTES)];
                let name = match text.iter().position(|&byte| byte == 0) {
                    Some(end) => &text[..end],
                    None if text.len() == MAX_NAME_BYTES => text,
                    None if record.len() < size => return Ok(None),
                    None => return Err(JitError::Damaged),
                };
                let (start, length) = (long(record, 32), long(record, 40));
                let function = self.function(start, length, &String::from_utf8_lossy(name));
                index.add(start, length, Arc::new(function), made)?;
            }
            MOVE if is_own => {
                if let Some(function) = index.end(long(record, 32), made.span().to) {
                    index.add(long(record, 40), long(record, 48), function, made)?;
                }
            }
            DEBUG_INFO if size <= MAX_DEBUG_BYTES => {
                if record.len() < size {
                    return Ok(None);
                }
                self.lines.truncate(MAX_WAITING_LINES - 1);
                self.lines.push_front(record.into());
            }
            CLOSE => index.end_all(made.span().to),
            _ => {}
        }
        Ok(Some(size))
    }

    fn function(&mut self, start: u64, length: u64, name: &str) -> Function {
        let waiting = self.lines.iter().position(|it| long(it, 16) == start);
        let lines = waiting.and_then(|at| self.lines.remove(at));
        // V8 counts from the start of the ELF file that perf would make of the code.
        let origin = start.wrapping_add(if name::is_of_v8(name) { 64 } else { 0 });
        let lines = lines.and_then(|record| {
            let entries = &record[DEBUG_ENTRIES_OFFSET..];
            Lines::parse(entries, long(&record, 24), origin, length)
        });
        Function {
            start: name::parse(name),
            lines: lines.unwrap_or_default(),
        }
    }

    /// The format only recommends `CLOCK_MONOTONIC`, so a time that cannot be by it is not believed.
    fn time(&self, stamp: u64, seen: Span) -> Made {
        let is_monotonic = self.header.as_ref().is_some_and(|it| !it.counts_cycles);
        let time = self.clock.filter(|_| is_monotonic).and_then(|clock| {
            let time = stamp.checked_add_signed(clock.ahead.checked_neg()?)?;
            let life = clock.started.saturating_sub(LEEWAY).max(1)..=seen.to.saturating_add(LEEWAY);
            life.contains(&time).then_some(time)
        });
        time.map_or(Made::Seen(seen), Made::Stamped)
    }
}
