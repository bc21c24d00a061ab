//! Reads fields of many objects with few system calls.

use rustc_hash::FxHashMap;

use crate::heap::Target;

/// A divisor of every page size, so that a block is readable if any of it is.
const BLOCK_BYTES: usize = 4096;

/// Each block as it was when it was first needed.
pub struct Pages<'a> {
    target: &'a dyn Target,
    /// By address, the place in `bytes`.
    blocks: FxHashMap<u64, Option<usize>>,
    bytes: Vec<u8>,
}

impl<'a> Pages<'a> {
    pub fn new(target: &'a dyn Target) -> Self {
        Self {
            target,
            blocks: FxHashMap::default(),
            bytes: Vec::new(),
        }
    }

    pub fn forget(&mut self) {
        self.blocks.clear();
    }

    pub fn word(&mut self, address: u64, offset: u64) -> Option<u64> {
        self.field(address, offset).map(u64::from_le_bytes)
    }

    pub fn u32(&mut self, address: u64, offset: u64) -> Option<u32> {
        self.field(address, offset).map(u32::from_le_bytes)
    }

    fn field<const N: usize>(&mut self, address: u64, offset: u64) -> Option<[u8; N]> {
        let address = address.checked_add(offset)?;
        let inside = address as usize % BLOCK_BYTES;
        let free = self.blocks.len() * BLOCK_BYTES;
        let block = self.blocks.entry(address - inside as u64);
        let place = *block.or_insert_with_key(|&start| {
            self.bytes
                .resize(self.bytes.len().max(free + BLOCK_BYTES), 0);
            let bytes = &mut self.bytes[free..][..BLOCK_BYTES];
            self.target.read(start, bytes).then_some(free)
        });
        self.bytes[place?..][inside..BLOCK_BYTES]
            .first_chunk()
            .copied()
    }
}
