//! One thread's queue of record bytes: one writer, one reader, no lock.
//!
//! Positions count bytes since the ring was made and never wrap; only the index into the buffer does.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomic::AtomicU8;
use crate::layout::LaneControl;
use crate::{Record, Sink};

/// A view of one lane.
#[derive(Clone, Copy, Debug)]
pub struct Lane<'a> {
    index: u32,
    control: &'a LaneControl,
    /// Its length is a power of two.
    bytes: &'a [AtomicU8],
}

impl<'a> Lane<'a> {
    pub(crate) fn new(index: u32, control: &'a LaneControl, bytes: &'a [AtomicU8]) -> Self {
        Self {
            index,
            control,
            bytes,
        }
    }

    /// The lane's number in its ring.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The lane's shared state.
    #[inline]
    pub fn control(&self) -> &'a LaneControl {
        self.control
    }

    /// The position after the last whole record.
    #[inline]
    pub fn head(&self) -> u64 {
        self.control.head.load(Acquire)
    }

    /// How many bytes the lane holds.
    #[inline]
    pub fn capacity(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// The head as its writer sees it. Claiming the lane has ordered the last owner's stores, and
    /// on aarch64 an acquire would wait for the writer's own release.
    #[inline]
    fn own_head(&self) -> u64 {
        self.control.head.load(Relaxed)
    }

    /// Writer: how many bytes can be written before the reader has to make room.
    #[inline]
    pub fn free(&self) -> u64 {
        let unread = self
            .own_head()
            .wrapping_sub(self.control.tail.load(Acquire));
        self.capacity().saturating_sub(unread)
    }

    #[inline]
    fn byte(&self, position: u64) -> &'a AtomicU8 {
        &self.bytes[position as usize & (self.bytes.len() - 1)]
    }
}

impl LaneControl {
    pub(crate) fn claim(&self, thread: u32) -> bool {
        let swap = || (self.owner).compare_exchange(0, thread.into(), Acquire, Relaxed);
        self.owner.load(Relaxed) == 0 && swap().is_ok()
    }

    pub(crate) fn release(&self) {
        self.synced.store(0, Relaxed);
        self.innermost.store(0, Relaxed);
        self.owner.store(0, Release);
    }
}

/// The writing end. Only the lane's owner may use it.
#[derive(Debug)]
pub struct LaneWriter;

impl LaneWriter {
    /// Publishes all records that `fill` pushes, or, if they do not fit, none. It never waits.
    ///
    /// After a `false`, the lane is marked as out of sync and the loss is counted.
    #[inline(always)]
    pub fn write(lane: Lane<'_>, fill: impl FnOnce(&mut Batch<'_>)) -> bool {
        let position = lane.own_head();
        let mut batch = Batch {
            lane,
            position,
            limit: position.saturating_add(lane.free()),
            records: 0,
        };
        fill(&mut batch);
        let fits = batch.position <= batch.limit;
        if fits {
            lane.control.head.store(batch.position, Release);
        } else {
            Self::count_dropped(lane, batch.records);
        }
        fits
    }

    /// Counts the records that `fill` pushes as lost, without touching the lane's bytes.
    #[inline(always)]
    pub fn discard(lane: Lane<'_>, fill: impl FnOnce(&mut Batch<'_>)) {
        let mut batch = Batch {
            lane,
            position: 0,
            limit: 0,
            records: 0,
        };
        fill(&mut batch);
        Self::count_dropped(lane, batch.records);
    }

    #[cold]
    fn count_dropped(lane: Lane<'_>, records: u64) {
        let LaneControl {
            synced, dropped, ..
        } = lane.control;
        synced.store(0, Release);
        dropped.store(dropped.load(Relaxed).wrapping_add(records), Relaxed);
    }
}

/// Records that are written but not yet published.
#[derive(Debug)]
pub struct Batch<'a> {
    lane: Lane<'a>,
    position: u64,
    limit: u64,
    records: u64,
}

impl Batch<'_> {
    /// Adds a record.
    #[inline(always)]
    pub fn push(&mut self, record: &Record<'_>) {
        self.records += 1;
        record.encode(self);
    }
}

impl Sink for Batch<'_> {
    #[inline]
    fn put(&mut self, byte: u8) {
        self.patch(self.position, byte);
        self.position = self.position.saturating_add(1);
    }

    #[inline]
    fn position(&self) -> u64 {
        self.position
    }

    #[inline]
    fn patch(&mut self, position: u64, byte: u8) {
        if position < self.limit {
            self.lane.byte(position).store(byte, Relaxed);
        }
    }
}

/// The position asked for is behind the reader, past the head, or more than a lane ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneCorrupt;

impl fmt::Display for LaneCorrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("impossible position in a lane")
    }
}

impl std::error::Error for LaneCorrupt {}

/// The reading end. It keeps its own position and never reads the shared one back.
#[derive(Clone, Debug, Default)]
pub struct LaneReader {
    position: u64,
}

impl LaneReader {
    /// A reader that passes over all that the lane holds now.
    pub fn at_head(lane: Lane<'_>) -> Self {
        let position = lane.head();
        lane.control.tail.store(position, Release);
        Self { position }
    }

    /// The position of the next unread byte.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Replaces `copy` by the bytes up to `end`, and gives their room back to the writer.
    pub fn read_until(
        &mut self,
        lane: Lane<'_>,
        end: u64,
        copy: &mut Vec<u8>,
    ) -> Result<(), LaneCorrupt> {
        self.copy_until(lane, lane.capacity(), end, copy, |part, copy| {
            copy.extend(lane.bytes[part].iter().map(|byte| byte.load(Relaxed)));
        })
    }

    /// The same for a reader that has not mapped the lane's `capacity` bytes. `append` gets those
    /// that it is to add to the copy.
    #[inline]
    pub fn copy_until(
        &mut self,
        lane: Lane<'_>,
        capacity: u64,
        end: u64,
        copy: &mut Vec<u8>,
        mut append: impl FnMut(Range<usize>, &mut Vec<u8>),
    ) -> Result<(), LaneCorrupt> {
        copy.clear();
        let length = end.checked_sub(self.position).ok_or(LaneCorrupt)?;
        if length > capacity || end > lane.head() {
            return Err(LaneCorrupt);
        }
        let start = self.position % capacity;
        let first = length.min(capacity - start);
        for part in [start..start + first, 0..length - first] {
            if !part.is_empty() {
                append(part.start as usize..part.end as usize, copy);
            }
        }
        self.position = end;
        lane.control.tail.store(end, Release);
        Ok(())
    }
}
