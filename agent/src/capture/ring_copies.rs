//! Copies entries and slots out of a ring's file.
//!
//! Through a mapping, each read of a hole would fill it with a page that is charged to the agent,
//! and that stays for as long as the app does.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use awaitscope_proc::memory;
use awaitscope_protocol::layout::SLOT_BYTES;
use awaitscope_protocol::tasks::Slot;
use awaitscope_protocol::{ChainEntry, ChainId, Chains, TaskId};
use awaitscope_stitch::{SeededMap, Slots};

use super::allowance::{Credit, Rate, shortage};
use super::ring_file::RingFile;

/// Past either, all copies are forgotten, and the frequent ones soon come back.
const MOST_WORDS: usize = 1 << 20;
const MOST_ENTRIES: usize = 1 << 16;
/// Entries that are copied, of which a long one counts as several.
const COPIES: Rate = Rate {
    per_second: 1 << 14,
    most: 1 << 18,
};
const WORDS_PER_COPY: usize = 64;
const SLOTS_AT_ONCE: usize = 256;
/// What a task or a branch takes until its wait is summed.
const BYTES_PER_OPEN_SLOT: usize = 448;
/// Open tasks may have half of the memory beyond this, which is left to all else.
const SPARED_BYTES: usize = 64 << 20;
const FEWEST_OPEN_SLOTS: usize = 1 << 14;

/// The entries of a chain table that were asked for. They never change.
pub struct ChainCopies {
    file: Arc<File>,
    table: Range<usize>,
    /// The first word of each, and where its addresses start.
    entries: SeededMap<ChainId, (u64, usize)>,
    addresses: Vec<AtomicU64>,
    credit: Credit,
}

impl ChainCopies {
    pub(super) fn new(file: Arc<File>, table: Range<usize>) -> Self {
        Self {
            file,
            table,
            entries: SeededMap::default(),
            addresses: Vec::new(),
            credit: Credit::new(COPIES),
        }
    }

    #[cold]
    fn copy(&mut self, id: ChainId) -> Option<(u64, usize)> {
        self.credit.refill();
        (self.credit.is_left() && id.0 >= ChainId::FIRST.0).then_some(())?;
        self.credit.spend(1);
        let read = |word: usize, bytes: &mut [u8]| {
            let start = self.table.start + 8 * word;
            (start + bytes.len() <= self.table.end).then_some(())?;
            self.file.read_exact_at(bytes, start as u64).ok()
        };
        let mut first = [0; 8];
        read(id.0 as usize, &mut first)?;
        // The kernel copies bytes in any order, so the addresses take a call of their own.
        fence(Acquire);
        let first = u64::from_le_bytes(first);
        let length = ChainEntry::length(id, first)?;
        self.credit.spend(length / WORDS_PER_COPY);
        let mut bytes = vec![0; 8 * length];
        read(id.0 as usize + 1, &mut bytes)?;

        if self.addresses.len() + length > MOST_WORDS / shortage()
            || self.entries.len() == MOST_ENTRIES
        {
            self.addresses.clear();
            self.entries.clear();
        }
        let entry = (first, self.addresses.len());
        let words = bytes.as_chunks().0.iter();
        (self.addresses).extend(words.map(|word| AtomicU64::new(u64::from_le_bytes(*word))));
        self.entries.insert(id, entry);
        Some(entry)
    }
}

impl Chains for ChainCopies {
    #[inline]
    fn entry(&mut self, id: ChainId) -> Option<ChainEntry<'_>> {
        let (first, start) = self.entries.get(&id).copied().or_else(|| self.copy(id))?;
        ChainEntry::new(id, first, &self.addresses[start..])
    }
}

/// The task table of one of a process's `rings`.
pub struct SlotCopies<'a> {
    pub file: &'a RingFile,
    pub rings: usize,
    /// Counts the tasks and branches that there is no memory for.
    pub unread: &'a Cell<u64>,
}

impl SlotCopies<'_> {
    fn copy(&self, first: usize, slots: &mut [[u8; SLOT_BYTES]]) {
        let start = self.file.geometry().slots_range(0).start + first * SLOT_BYTES;
        self.file.copy(start, slots.as_flattened_mut());
        fence(Acquire);
    }
}

impl Slots for SlotCopies<'_> {
    fn each(&self, mut visit: impl FnMut(&Slot)) {
        let used = self.file.ring().header().slots_used.load(Relaxed);
        let used = used.min(self.file.slots() as u64) as usize;
        let mut room = vec![[0; SLOT_BYTES]; 3 * SLOTS_AT_ONCE];
        let id = |slot: &[u8; SLOT_BYTES]| u64::from_le_bytes(slot.as_chunks().0[0]);
        let bytes = memory::limit().saturating_sub(SPARED_BYTES) / 2;
        let mut left = FEWEST_OPEN_SLOTS.max(bytes / BYTES_PER_OPEN_SLOT);
        for first in (0..used).step_by(SLOTS_AT_ONCE) {
            let count = SLOTS_AT_ONCE.min(used - first);
            let (before, rest) = room[..3 * count].split_at_mut(count);
            let (slots, after) = rest.split_at_mut(count);
            // As `Slot::read` does it: the ids, the words, and the ids again.
            self.copy(first, before);
            if before.iter().all(|slot| id(slot) == 0) {
                continue;
            }
            self.copy(first, slots);
            self.copy(first, after);
            for ((before, slot), after) in before.iter().zip(&*slots).zip(&*after) {
                if id(before) == 0 || id(before) != id(after) {
                    continue;
                }
                if left == 0 {
                    self.unread.update(|count| count + 1);
                } else {
                    left -= 1;
                    visit(&Slot::from_bytes(slot));
                }
            }
        }
    }

    fn holds(&self, id: TaskId, test: impl FnOnce(&Slot) -> bool) -> bool {
        let mut bytes = [[0; SLOT_BYTES]];
        if id.index() < self.file.slots() {
            self.copy(id.index(), &mut bytes);
        }
        let slot = Slot::from_bytes(&bytes[0]);
        slot.id.load(Relaxed) == id.0 && test(&slot)
    }

    fn tables(&self) -> usize {
        self.rings * shortage()
    }
}
