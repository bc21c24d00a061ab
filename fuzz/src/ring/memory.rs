//! A ring as its app has it: plain words, at the offsets of `docs/ring.md`.

use std::cell::Cell;
use std::ptr::NonNull;

use awaitscope_protocol::layout::MAGIC;
use awaitscope_protocol::{Geometry, Ring};

use crate::input::fields;

pub const LANES: usize = 2;
pub const MOST_LANES: usize = 4;
const LEAST_SIZE: u64 = 64 << 10;
const FILE_BYTES: u64 = 0x5_0000 + (2 + MOST_LANES as u64) * LEAST_SIZE - 1;
const SLOTS_USED: usize = 216;
const LANE_STATES: usize = 0x9000;
const STATE_BYTES: usize = 128;

pub struct Memory {
    /// No more than the geometry says, so that a sanitizer sees any access past the end.
    words: Box<[Cell<u64>]>,
    geometry: Geometry,
    /// Each header costs a new allocation.
    was_replaced: bool,
}

impl Memory {
    pub fn usual() -> Self {
        Self::new(&[1, LANES as u64, LEAST_SIZE, LEAST_SIZE, 16]).unwrap()
    }

    /// Keeps the old ring if the header is refused.
    pub fn replace(&mut self, header: &[u64]) {
        if let Some(new) = (!self.was_replaced).then(|| Self::new(header)).flatten() {
            *self = Self {
                was_replaced: true,
                ..new
            };
        }
    }

    fn new(header: &[u64]) -> Option<Self> {
        let [version, lanes, lane, chains, slots] = header.first_chunk()?.map(|it| it as u32);
        let header = fields![MAGIC, version, lanes, lane, chains, 0u64, slots];
        let geometry = Geometry::parse(&header, FILE_BYTES).ok()?;
        assert!(geometry.total_bytes() as u64 <= FILE_BYTES);
        let words = Box::into_raw(vec![0u64; geometry.total_bytes() / 8].into_boxed_slice());
        // SAFETY: a cell has the layout of its value.
        let words = unsafe { Box::from_raw(words as *mut [Cell<u64>]) };
        let memory = Self {
            words,
            geometry,
            was_replaced: false,
        };
        memory.ring().initialize(&super::trampolines());
        memory.write(SLOTS_USED, &[16]);
        Some(memory)
    }

    pub fn ring(&self) -> Ring<'_> {
        // SAFETY: the words are aligned and have the geometry's size. Cells keep them on one
        // thread, so the plain writes below race with nothing, as those of another process would.
        unsafe { Ring::from_raw(NonNull::from(&*self.words).cast(), self.geometry) }
    }

    fn write(&self, offset: usize, values: &[u64]) {
        let words = self.words.iter().skip(offset / 8);
        words.zip(values).for_each(|(word, &value)| word.set(value));
    }

    pub fn write_slot(&self, index: u8, values: &[u64]) {
        self.write(self.geometry.slots_range((index % 16).into()).end, values);
    }

    pub fn poke(&self, area: u8, index: u8, values: &[u64]) {
        let (chains, slots) = (self.geometry.chains_range(), self.geometry.slots_range(0));
        let starts = [0, LANE_STATES, chains.start, chains.end - 64, slots.start];
        self.write(
            starts[usize::from(area) % starts.len()] + 8 * usize::from(index),
            values,
        );
    }

    pub fn append(&self, index: usize, bytes: &[u8]) {
        let Some(lane) = self.ring().lane(index as u32) else {
            return;
        };
        let (start, mut head) = (self.geometry.lane_range(index as u32).start, lane.head());
        for &byte in bytes {
            let offset = start + (head % lane.capacity()) as usize;
            let mut word = self.words[offset / 8].get().to_ne_bytes();
            word[offset % 8] = byte;
            self.write(offset, &[u64::from_ne_bytes(word)]);
            head = head.wrapping_add(1);
        }
        self.write(LANE_STATES + index * STATE_BYTES, &[head]);
    }

    /// The chain table stands for the app's heap too, from address 0 on.
    pub fn read_heap(&self, address: u64, words: &mut [u64]) -> bool {
        let start = self.geometry.chains_range().start / 8;
        let is_mapped = address < 4096 && words.len() < 4096;
        if is_mapped {
            let heap = &self.words[start + address as usize / 8..];
            words
                .iter_mut()
                .zip(heap)
                .for_each(|(to, from)| *to = from.get());
        }
        is_mapped
    }
}
