//! The compact integers, sparse arrays and hash tables of ReadyToRun images.
//!
//! Entries point outside their own section, so all positions are offsets in the whole file.

use crate::assembly::bytes::Reader;

/// The low bits of the first byte count the bytes that follow. Returns the value and its width.
fn integer(reader: &mut Reader<'_>) -> Option<(u32, u32)> {
    match reader.0.first()?.trailing_ones() + 1 {
        size @ 1..=4 => Some((reader.sized(size as usize)? >> size, 7 * size)),
        5 => reader.u8().and(reader.u32()).map(|value| (value, 32)),
        _ => None,
    }
}

pub(super) fn unsigned(reader: &mut Reader<'_>) -> Option<u32> {
    Some(integer(reader)?.0)
}

fn signed(reader: &mut Reader<'_>) -> Option<i32> {
    let (value, bits) = integer(reader)?;
    Some(((value << (32 - bits)) as i32) >> (32 - bits))
}

/// The value at `offset`, and the offset after it.
pub(super) fn unsigned_at(file: &[u8], offset: usize) -> Option<(u32, usize)> {
    let mut reader = Reader::at(file, offset)?;
    Some((unsigned(&mut reader)?, file.len() - reader.0.len()))
}

/// Blocks of 16 elements, each block a binary tree.
#[derive(Clone, Copy, Debug)]
pub(super) struct SparseArray {
    pub(super) len: u32,
    base: usize,
    index_size: usize,
}

impl SparseArray {
    pub(super) fn at(file: &[u8], offset: usize) -> Option<Self> {
        let (header, base) = unsigned_at(file, offset)?;
        Some(Self {
            len: header >> 2,
            base,
            index_size: 1 << (header & 3).min(2),
        })
    }

    /// Where the element starts.
    pub(super) fn get(&self, file: &[u8], index: u32) -> Option<usize> {
        const HAS_LOW: u32 = 1;
        const HAS_HIGH: u32 = 2;
        let block = (index < self.len).then_some(index as usize / 16)?;
        let tree = Reader::at(file, self.base + block * self.index_size)?.sized(self.index_size)?;
        let mut node = self.base + tree as usize;
        for bit in [8, 4, 2, 1] {
            let (value, next) = unsigned_at(file, node)?;
            node = match index & bit {
                0 if value & HAS_LOW != 0 => next,
                1.. if value & HAS_HIGH != 0 => node + (value >> 2) as usize,
                // A tree with a single element is just that element's index.
                _ => return (value == (index % 16) << 2).then_some(next),
            };
        }
        Some(node)
    }
}

/// Where each entry of the hash table at `offset` starts.
pub(super) fn hash_table_entries(
    file: &[u8],
    offset: usize,
) -> Option<impl Iterator<Item = usize>> {
    let (header, base) = (*file.get(offset)?, offset + 1);
    let (buckets, index_size) = (1usize << (header >> 2).min(31), 1 << (header & 3).min(2));
    let bucket = |number: usize| {
        let start = Reader::at(file, base + number * index_size)?.sized(index_size)?;
        Some(base + start as usize)
    };
    // The buckets lie one after another.
    let (start, end) = (bucket(0)?, bucket(buckets)?);
    let mut entries = Reader(file.get(start..end)?);
    Some(std::iter::from_fn(move || {
        let _hash = entries.u8()?;
        let position = end - entries.0.len();
        position.checked_add_signed(signed(&mut entries)? as isize)
    }))
}

/// Integers in groups of 3 bits, highest first, the low half of each byte first.
pub(super) struct Nibbles<'a> {
    bytes: &'a [u8],
    read: usize,
}

impl<'a> Nibbles<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, read: 0 }
    }

    pub(super) fn unsigned(&mut self) -> Option<u32> {
        let mut value = 0;
        for _ in 0..11 {
            let nibble = self.bytes.get(self.read / 2)? >> (self.read % 2 * 4);
            self.read += 1;
            value = value << 3 | u32::from(nibble & 7);
            if nibble & 8 == 0 {
                return Some(value);
            }
        }
        None
    }

    /// From the next whole byte on.
    pub(super) fn rest(self) -> &'a [u8] {
        &self.bytes[self.read.div_ceil(2)..]
    }
}
