//! Reads the bodies of blocks, and keeps the tables that later ones refer to.

use rustc_hash::FxHashMap;

use super::framing::{BlockKind, Format};
use super::rows::Rows;
use super::sequence::Sequences;
use super::stacks::Stacks;
use super::{Cursor, Dropped, Event, EventKind, Item, Malformed, Trace, nanoseconds};

/// Bounds on the tables, far above what a runtime writes.
const MAX_KINDS: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 1024;
const MAX_THREADS: usize = 1 << 20;

const BYTES_PER_THREAD: usize = 128;
const UTC_TIME_BYTES: usize = 16;

type Sink<'a> = &'a mut dyn FnMut(Item<'_>);

#[derive(Debug, Default)]
pub struct Tables {
    pub trace: Option<Trace>,
    pub dropped: u64,
    kinds: FxHashMap<u32, EventKind>,
    /// Format 6: the id of each thread index.
    thread_ids: FxHashMap<u64, u64>,
    sequences: Sequences,
    stacks: Stacks,
}

impl Tables {
    pub fn bytes(&self) -> usize {
        self.kinds.len() * MAX_NAME_BYTES
            + (self.thread_ids.len() + self.sequences.len()) * BYTES_PER_THREAD
            + self.stacks.bytes()
    }

    pub fn read(
        &mut self,
        format: Format,
        kind: BlockKind,
        body: Cursor<'_>,
        sink: Sink<'_>,
    ) -> Result<(), Malformed> {
        match (kind, format) {
            (BlockKind::Trace, _) => self.trace = Some(trace(format, body)?),
            (BlockKind::Events, _) => self.events(format, body, sink)?,
            (BlockKind::Metadata, Format::V4) => self.metadata_v4(body)?,
            (BlockKind::Metadata, Format::V6) => self.metadata_v6(body)?,
            (BlockKind::SequencePoint, _) => self.sequence_point(format, body, sink)?,
            (BlockKind::Stacks, _) => self.stacks.read(body),
            (BlockKind::Threads, _) => self.threads(body)?,
            (BlockKind::RemovedThreads, _) => self.removed_threads(body, sink)?,
            (BlockKind::End | BlockKind::Other, _) => {}
        }
        let bounded = self.sequences.len().max(self.thread_ids.len()) <= MAX_THREADS;
        bounded.then_some(()).ok_or(Malformed)
    }

    fn time(&self, ticks: u64) -> Result<u64, Malformed> {
        let trace = self.trace.ok_or(Malformed)?;
        Ok(nanoseconds(ticks, trace.ticks_per_second))
    }

    fn thread_id(&self, format: Format, thread: u64) -> u64 {
        match format {
            Format::V4 => thread,
            Format::V6 => self.thread_ids.get(&thread).copied().unwrap_or(0),
        }
    }

    fn report(&mut self, format: Format, gap: Option<Dropped>, sink: Sink<'_>) {
        if let Some(gap) = gap {
            self.dropped = self.dropped.saturating_add(gap.count.into());
            let thread = self.thread_id(format, gap.thread);
            sink(Item::Dropped(Dropped { thread, ..gap }));
        }
    }

    fn events(&mut self, format: Format, body: Cursor<'_>, sink: Sink) -> Result<(), Malformed> {
        let mut rows = Rows::new(format, body)?;
        while let Some(row) = rows.next()? {
            let time = self.time(row.ticks)?;
            let gap = self.sequences.event(row.capture_thread, row.sequence, time);
            self.report(format, gap, sink);
            sink(Item::Event(Event {
                kind: self.kinds.get(&row.metadata).ok_or(Malformed)?,
                thread: self.thread_id(format, row.thread),
                time,
                sorted: row.sorted,
                stack: self.stacks.get(row.stack),
                payload: row.payload,
            }));
        }
        Ok(())
    }

    fn define(&mut self, id: u32, kind: EventKind) -> Result<(), Malformed> {
        if self.kinds.len() == MAX_KINDS || kind.provider.len() + kind.name.len() > MAX_NAME_BYTES {
            return Err(Malformed);
        }
        self.kinds.insert(id, kind);
        Ok(())
    }

    fn metadata_v4(&mut self, body: Cursor<'_>) -> Result<(), Malformed> {
        let mut rows = Rows::new(Format::V4, body)?;
        while let Some(row) = rows.next()? {
            let mut fields = Cursor::new(row.payload);
            let defined = fields.u32()?;
            let (provider, id, name) = (fields.utf16()?, fields.u32()?, fields.utf16()?);
            let (_keywords, version) = (fields.u64()?, fields.u32()?);
            let kind = EventKind {
                provider,
                id,
                version,
                name,
            };
            self.define(defined, kind)?;
        }
        Ok(())
    }

    fn metadata_v6(&mut self, mut body: Cursor<'_>) -> Result<(), Malformed> {
        let _header = sized(&mut body)?;
        while !body.is_empty() {
            let mut row = sized(&mut body)?;
            let defined = row.varint32()?;
            let (provider, id, name) = (row.utf8()?, row.varint32()?, row.utf8()?);
            for _field in 0..row.u16()? {
                sized(&mut row)?;
            }
            let kind = EventKind {
                provider,
                id,
                version: version_among(sized(&mut row)?)?,
                name,
            };
            self.define(defined, kind)?;
        }
        Ok(())
    }

    fn sequence_point(
        &mut self,
        format: Format,
        mut body: Cursor<'_>,
        sink: Sink<'_>,
    ) -> Result<(), Malformed> {
        let time = self.time(body.u64()?)?;
        let flags = if format == Format::V6 { body.u32()? } else { 0 };
        for _ in 0..body.u32()? {
            let (thread, number) = match format {
                Format::V4 => (body.u64()?, body.u32()?),
                Format::V6 => (body.varint()?, body.varint32()?),
            };
            let gap = self.sequences.at_least(thread, number, time);
            self.report(format, gap, sink);
        }
        self.stacks = Stacks::default();
        if format == Format::V4 {
            self.sequences.forget_unlisted();
        }
        if flags & 1 != 0 {
            self.thread_ids.clear();
            self.sequences = Sequences::default();
        }
        if flags & 2 != 0 {
            self.kinds.clear();
        }
        Ok(())
    }

    fn threads(&mut self, mut body: Cursor<'_>) -> Result<(), Malformed> {
        while !body.is_empty() {
            let mut row = sized(&mut body)?;
            let index = row.varint()?;
            while !row.is_empty() {
                match row.u8()? {
                    1 => _ = row.utf8()?,
                    2 => _ = row.varint()?,
                    3 => _ = self.thread_ids.insert(index, row.varint()?),
                    4 => _ = (row.utf8()?, row.utf8()?),
                    _ => break,
                }
            }
        }
        Ok(())
    }

    fn removed_threads(&mut self, mut body: Cursor<'_>, sink: Sink<'_>) -> Result<(), Malformed> {
        while !body.is_empty() {
            let (index, number) = (body.varint()?, body.varint32()?);
            let gap = self.sequences.at_least(index, number, u64::MAX);
            self.report(Format::V6, gap, sink);
            self.sequences.forget(index);
            self.thread_ids.remove(&index);
        }
        Ok(())
    }
}

/// What follows a 16-bit size.
fn sized<'a>(input: &mut Cursor<'a>) -> Result<Cursor<'a>, Malformed> {
    let size = input.u16()?;
    input.part(size.into())
}

fn trace(format: Format, mut body: Cursor<'_>) -> Result<Trace, Malformed> {
    body.bytes(UTC_TIME_BYTES)?;
    let (start, ticks_per_second, _pointer_bytes) = (body.u64()?, body.u64()?, body.u32()?);
    let mut process = None;
    match format {
        Format::V4 => process = Some(body.u32()?),
        Format::V6 => {
            for _ in 0..body.u32()? {
                let (key, value) = (body.utf8()?, body.utf8()?);
                if key == "ProcessId" {
                    process = value.parse().ok();
                }
            }
        }
    }
    let trace = Trace {
        process,
        start: nanoseconds(start, ticks_per_second),
        ticks_per_second,
    };
    (ticks_per_second != 0).then_some(trace).ok_or(Malformed)
}

/// The version among an event's optional metadata.
fn version_among(mut options: Cursor<'_>) -> Result<u32, Malformed> {
    while !options.is_empty() {
        match options.u8()? {
            1 | 8 => _ = options.u8()?,
            3 => _ = options.u64()?,
            4 | 5 => _ = options.utf8()?,
            6 => _ = (options.utf8()?, options.utf8()?),
            7 => _ = options.array::<16>()?,
            9 => return options.u8().map(u32::from),
            _ => break,
        }
    }
    Ok(0)
}
