//! Writes nettrace 4 with plain event headers, a block for each event.

use std::collections::HashMap;

use awaitscope_dotnet::nettrace::{Event, EventKind};

pub struct Writer {
    bytes: Vec<u8>,
    kinds: Vec<EventKind>,
    sequences: HashMap<u64, u32>,
}

pub fn utf16(text: &str) -> Vec<u8> {
    let units = text.encode_utf16().chain([0]);
    units.flat_map(u16::to_le_bytes).collect()
}

pub fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// Concatenates the little-endian bytes of numbers.
macro_rules! fields {
    ($($number:expr),* $(,)?) => { [$(&$number.to_le_bytes()[..]),*].concat() };
}
pub(crate) use fields;

impl Writer {
    pub fn new(process: u32) -> Self {
        let mut writer = Self {
            bytes: b"Nettrace\x14\0\0\0!FastSerialization.1".to_vec(),
            kinds: Vec::new(),
            sequences: HashMap::new(),
        };
        writer.begin("Trace", 4);
        let trace = fields![
            0u128,
            0u64,
            1_000_000_000u64,
            8u32,
            process,
            1u32,
            0u32,
            6u8
        ];
        writer.bytes.extend(trace);
        writer
    }

    pub fn event(&mut self, event: &Event<'_>) {
        let kind = event.kind;
        let known = self.kinds.iter().position(|known| known == kind);
        let id = known.unwrap_or(self.kinds.len()) as u32 + 1;
        if known.is_none() {
            self.kinds.push(kind.clone());
            self.define(id, kind);
        }
        let sequence = self.skip(event.thread, 1);
        let id = id | u32::from(event.sorted) << 31;
        self.row("EventBlock", id, sequence, event, event.payload);
    }

    pub fn define(&mut self, id: u32, kind: &EventKind) {
        let payload = [
            fields![id],
            utf16(&kind.provider),
            fields![kind.id],
            utf16(&kind.name),
            fields![0u64, kind.version, 4u32, 0u32],
        ];
        let row = Event {
            kind,
            thread: 0,
            time: 0,
            sorted: false,
            stack: None,
            payload: &payload.concat(),
        };
        self.row("MetadataBlock", 0, 0, &row, row.payload);
    }

    /// The stream so far, but for up to three bytes: padding goes by the length.
    pub fn take(&mut self) -> Vec<u8> {
        let rest = self.bytes.split_off(self.bytes.len() & !3);
        std::mem::replace(&mut self.bytes, rest)
    }

    /// As if `count` events of `thread` were dropped.
    pub fn skip(&mut self, thread: u64, count: u32) -> u32 {
        let sequence = self.sequences.entry(thread).or_default();
        *sequence = sequence.wrapping_add(count);
        *sequence
    }

    /// The id of `thread` goes to a new thread.
    pub fn restart(&mut self, thread: u64) {
        self.sequences.remove(&thread);
    }

    pub fn sequence_point(&mut self, time: u64) {
        let mut body = fields![time, self.sequences.len() as u32];
        for (thread, sequence) in &self.sequences {
            body.extend(fields![thread, sequence]);
        }
        self.block("SPBlock", &body);
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn end(mut self) -> Vec<u8> {
        self.bytes.push(1);
        self.bytes
    }

    fn row(&mut self, block: &str, id: u32, sequence: u32, event: &Event<'_>, payload: &[u8]) {
        let (thread, time, length) = (event.thread, event.time, payload.len() as u32);
        // Each stack replaces the one before it.
        if let Some(stack) = event.stack {
            let mut body = fields![1u32, 1u32, 8 * stack.len() as u32];
            body.extend(stack.iter().flat_map(|address| address.to_le_bytes()));
            self.block("StackBlock", &body);
        }
        let stack = u32::from(event.stack.is_some());
        let mut body = fields![20u16, 0u16, time, time];
        body.extend(fields![76 + length, id, sequence, thread, thread]);
        body.extend(fields![0u32, stack, time, 0u128, 0u128, length]);
        body.extend(payload);
        body.resize(body.len().next_multiple_of(4), 0);
        self.block(block, &body);
    }

    fn begin(&mut self, name: &str, version: u32) {
        let head = fields![5u8, 5u8, 1u8, version, version, name.len() as u32];
        self.bytes.extend([&head, name.as_bytes(), &[6]].concat());
    }

    fn block(&mut self, name: &str, body: &[u8]) {
        self.begin(name, 2);
        self.bytes.extend(fields![body.len() as u32]);
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        self.bytes.extend(body);
        self.bytes.push(6);
    }
}
