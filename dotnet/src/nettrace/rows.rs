//! The rows of an event block, which in formats 4 and 5 also carry metadata.

use super::framing::Format;
use super::{Cursor, Malformed};

const GUID_BYTES: usize = 16;

/// A row. In a compressed block each one starts as a copy of the one before.
#[derive(Clone, Copy, Debug, Default)]
pub struct Row<'a> {
    pub metadata: u32,
    pub sequence: u32,
    /// In format 6 this and `thread` are indexes into the thread table.
    pub capture_thread: u64,
    pub thread: u64,
    pub stack: u32,
    pub ticks: u64,
    pub sorted: bool,
    pub payload: &'a [u8],
}

pub struct Rows<'a> {
    format: Format,
    compressed: bool,
    input: Cursor<'a>,
    row: Row<'a>,
}

impl<'a> Rows<'a> {
    pub fn new(format: Format, mut block: Cursor<'a>) -> Result<Self, Malformed> {
        let header_bytes = usize::from(block.u16()?);
        let flags = block.u16()?;
        block.bytes(header_bytes.checked_sub(4).ok_or(Malformed)?)?;
        Ok(Self {
            format,
            compressed: flags & 1 != 0,
            input: block,
            row: Row::default(),
        })
    }

    pub fn next(&mut self) -> Result<Option<Row<'a>>, Malformed> {
        if self.input.is_empty() {
            return Ok(None);
        }
        if self.compressed {
            self.read_compressed()?;
        } else {
            self.read_plain()?;
        }
        Ok(Some(self.row))
    }

    fn read_compressed(&mut self) -> Result<(), Malformed> {
        let Self { input, row, .. } = self;
        let flags = input.u8()?;
        let has = |bit: u8| flags & bit != 0;
        if has(1) {
            row.metadata = input.varint32()?;
        }
        if has(2) {
            row.sequence = row.sequence.wrapping_add(input.varint32()?);
            row.capture_thread = input.varint()?;
            let _processor = input.varint()?;
        }
        if row.metadata != 0 || self.format == Format::V6 {
            row.sequence = row.sequence.wrapping_add(1);
        }
        if has(4) {
            row.thread = input.varint()?;
        }
        if has(8) {
            row.stack = input.varint()? as u32;
        }
        row.ticks = row.ticks.wrapping_add(input.varint()?);
        if self.format == Format::V4 {
            let activities = usize::from(has(16)) + usize::from(has(32));
            input.bytes(activities * GUID_BYTES)?;
        } else if has(16) {
            let _labels = input.varint()?;
        }
        row.sorted = has(64);
        let payload_bytes = if has(128) {
            input.varint32()? as usize
        } else {
            row.payload.len()
        };
        row.payload = input.bytes(payload_bytes)?;
        Ok(())
    }

    fn read_plain(&mut self) -> Result<(), Malformed> {
        let Self { input, row, .. } = self;
        let _size = input.u32()?;
        let metadata = input.u32()?;
        (row.metadata, row.sorted) = (metadata & 0x7fff_ffff, metadata >> 31 != 0);
        row.sequence = input.u32()?;
        row.thread = input.u64()?;
        row.capture_thread = input.u64()?;
        let _processor = input.u32()?;
        row.stack = input.u32()?;
        row.ticks = input.u64()?;
        input.bytes(match self.format {
            Format::V4 => 2 * GUID_BYTES,
            Format::V6 => size_of::<u32>(),
        })?;
        let payload_bytes = input.u32()? as usize;
        row.payload = input.bytes(payload_bytes)?;
        if self.format == Format::V4 {
            input.bytes((payload_bytes.wrapping_neg() % 4).min(input.rest().len()))?;
        }
        Ok(())
    }
}
