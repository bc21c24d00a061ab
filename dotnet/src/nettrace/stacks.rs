//! The stacks that events refer to by number, from one sequence point to the next.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Cursor, Malformed};
use crate::allowance;

/// 128 MB, far above what a runtime writes between two sequence points.
const MAX_WORDS: usize = 16 << 20;
const WORDS_PER_STACK: usize = 6;

#[derive(Debug, Default)]
pub struct Stacks {
    by_id: FxHashMap<u32, Arc<[u64]>>,
    words: usize,
}

impl Stacks {
    pub fn bytes(&self) -> usize {
        self.words * size_of::<u64>()
    }

    pub fn get(&self, id: u32) -> Option<&Arc<[u64]>> {
        self.by_id.get(&id)
    }

    /// Events are of use without their stacks, so a damaged block only loses those.
    pub fn read(&mut self, block: Cursor<'_>) {
        if self.try_read(block).is_err() || self.words > allowance::items(MAX_WORDS, 8) {
            *self = Self::default();
        }
    }

    fn try_read(&mut self, mut block: Cursor<'_>) -> Result<(), Malformed> {
        let first = block.u32()?;
        for index in 0..block.u32()? {
            let size = block.u32()? as usize;
            let addresses = block.bytes(size)?.as_chunks().0;
            self.words += WORDS_PER_STACK + addresses.len();
            let stack = addresses.iter().copied().map(u64::from_le_bytes).collect();
            self.by_id.insert(first.wrapping_add(index), stack);
        }
        Ok(())
    }
}
