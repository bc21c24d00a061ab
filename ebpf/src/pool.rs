//! The memory that holds unwind tables and mapping lists.
//!
//! The kernel sees the first 64 MiB, as far as they are used. What does not fit there goes to memory
//! of the agent's own, and walks through it are finished in the agent: slower, but as whole.

use std::io;
use std::ops::Range;

use awaitscope_proc::memory;
use awaitscope_symbolizer::unwind::UnwindTable;
use memmap2::{MmapMut, MmapOptions};
use range_alloc::RangeAllocator;
use zerocopy::IntoBytes;

use crate::abi::POOL_WORDS;
use crate::encode;
use crate::segments::Segments;

/// Indices 0 and 1 stand for [`Rules::NotReady`] and [`Rules::None`].
const FIRST_WORD: u32 = 2;
/// 1 GiB of address space, which takes memory as it is written. A low memory limit leaves less.
const MOST_WORDS: u32 = 1 << 28;
/// 8 MiB.
const CROWDED_WORDS: u32 = 1 << 21;
const MAPPING_WORDS: usize = 6;
/// The kinds of mapping in `bpf/tables.h`.
const NATIVE: u32 = 0;
const PRECOMPILED: u32 = 1;
const JIT: u32 = 2;

/// An unwind table in the pool.
#[derive(Debug)]
pub struct Table(Range<u32>);

/// A process's executable mappings in the pool.
#[derive(Debug, Default)]
pub struct MappingList(Range<u32>);

impl MappingList {
    pub(crate) fn index_and_count(&self) -> (u32, u32) {
        (self.0.start, (self.0.len() / MAPPING_WORDS) as u32)
    }
}

/// How to unwind through a mapping.
#[derive(Clone, Copy, Debug)]
pub enum Rules<'a> {
    /// Hand the walk to the agent.
    NotReady,
    /// Follow frame pointers.
    None,
    /// By this table.
    Table(&'a Table),
    /// It is precompiled .NET code: by this table, whose gaps are stubs.
    Precompiled(&'a Table),
    /// By the unwind info that the .NET JIT keeps beside its code.
    Jit,
}

/// Executable memory of a process.
#[derive(Clone, Debug)]
pub struct CodeMapping<'a> {
    /// Where it is.
    pub addresses: Range<u64>,
    /// Where its first byte is in its file.
    pub file_offset: u64,
    /// How to unwind through it.
    pub rules: Rules<'a>,
}

#[derive(Debug)]
struct Arena {
    bytes: MmapMut,
    free: RangeAllocator<u32>,
}

/// See the module's description.
#[derive(Debug)]
pub struct Pool {
    arenas: [Arena; 2],
    /// Of the first arena, if a kernel reads it.
    segments: Option<Segments>,
    /// A running BPF program may still read what was just removed. The newer ones come first.
    retired: [Vec<Range<u32>>; 2],
}

impl Pool {
    /// A pool that no kernel reads.
    pub fn private() -> io::Result<Self> {
        Self::new(None)
    }

    pub(crate) fn new(segments: Option<Segments>) -> io::Result<Self> {
        let arena = |first: u32, words: Range<u32>| {
            let mut options = MmapOptions::new();
            options.len((words.end - first) as usize * 4);
            io::Result::Ok(Arena {
                bytes: options.no_reserve_swap().map_anon()?,
                free: RangeAllocator::new(words),
            })
        };
        let share =
            (memory::share(8) / 4).clamp(CROWDED_WORDS as usize, MOST_WORDS as usize) as u32;
        let mut shared = arena(0, FIRST_WORD..POOL_WORDS)?;
        shared.free = RangeAllocator::new(FIRST_WORD..POOL_WORDS.min(share));
        let overflow = share.saturating_sub(POOL_WORDS).max(CROWDED_WORDS / 2);
        Ok(Self {
            arenas: [
                shared,
                arena(POOL_WORDS, POOL_WORDS..POOL_WORDS + overflow)?,
            ],
            segments,
            retired: Default::default(),
        })
    }

    /// Copies `table` in, unless even the agent's own part is full.
    pub fn add_table(&mut self, table: &UnwindTable) -> Option<Table> {
        self.add(&encode::table_words(table)).map(Table)
    }

    /// Copies in `mappings`, which rise and do not overlap. The list is empty if there is no room.
    pub fn add_mappings<'a>(
        &mut self,
        mappings: impl IntoIterator<Item = CodeMapping<'a>>,
    ) -> MappingList {
        let mut entries: Vec<[u32; MAPPING_WORDS]> = Vec::new();
        // The search compares addresses below 2^63, and the vsyscall page is above.
        let searchable = |mapping: &CodeMapping<'_>| mapping.addresses.start < 1 << 63;
        for mapping in mappings.into_iter().filter(searchable) {
            let Range { start, end } = mapping.addresses;
            let length = u32::try_from(end - start).unwrap_or(u32::MAX);
            // Tables cover the first 4 GiB of a file.
            let offset = u32::try_from(mapping.file_offset).ok();
            let (offset, table, kind) = match (mapping.rules, offset) {
                (Rules::NotReady, _) => (0, 0, NATIVE),
                (Rules::Table(table), Some(offset)) => (offset, table.0.start, NATIVE),
                (Rules::Precompiled(table), Some(offset)) => (offset, table.0.start, PRECOMPILED),
                (Rules::Jit, _) => (0, 1, JIT),
                _ => (0, 1, NATIVE),
            };
            entries.push([
                start as u32,
                (start >> 32) as u32,
                length,
                offset,
                table,
                kind,
            ]);
        }
        MappingList(self.add(entries.as_flattened()).unwrap_or_default())
    }

    /// Frees `table`. No published list may still refer to it.
    pub fn remove_table(&mut self, table: Table) {
        self.retired[0].push(table.0);
    }

    /// Frees `list`, which is no longer published.
    pub fn remove_mappings(&mut self, list: MappingList) {
        self.retired[0].push(list.0);
    }

    /// Whether it holds so much that a table should wait until it is needed.
    pub fn is_crowded(&self) -> bool {
        let free = &self.arenas[0].free;
        free.initial_range().end - free.total_available() > CROWDED_WORDS
    }

    /// Makes the room of what was removed before the last call free again.
    pub(crate) fn collect(&mut self) {
        for range in self.retired[1].drain(..).filter(|range| !range.is_empty()) {
            let (arena, _) = Self::place(range.start);
            self.arenas[arena].free.free_range(range);
        }
        self.retired.swap(0, 1);
    }

    /// The part that the kernel reads too.
    pub(crate) fn shared_bytes(&self) -> &[u8] {
        &self.arenas[0].bytes
    }

    pub(crate) fn word(&self, index: u32) -> u32 {
        let (arena, at) = Self::place(index);
        let bytes = self.arenas[arena].bytes.get(at..);
        bytes
            .and_then(<[u8]>::first_chunk)
            .map_or(0, |word| u32::from_ne_bytes(*word))
    }

    fn add(&mut self, words: &[u32]) -> Option<Range<u32>> {
        let length = u32::try_from(words.len())
            .ok()
            .filter(|&length| length > 0)?;
        let shared = self.allocate_shared(length);
        let range = shared.or_else(|| self.arenas[1].free.allocate_range(length).ok())?;
        let (arena, at) = Self::place(range.start);
        self.arenas[arena].bytes[at..][..words.len() * 4].copy_from_slice(words.as_bytes());
        Some(range)
    }

    fn allocate_shared(&mut self, length: u32) -> Option<Range<u32>> {
        let Arena { bytes, free } = &mut self.arenas[0];
        let range = free.allocate_range(length).ok()?;
        if (self.segments.as_mut()).is_some_and(|it| it.cover(bytes, range.end).is_err()) {
            free.free_range(range);
            return None;
        }
        Some(range)
    }

    /// The arena of a word, and its byte offset there.
    fn place(index: u32) -> (usize, usize) {
        match index.checked_sub(POOL_WORDS) {
            None => (0, index as usize * 4),
            Some(beyond) => (1, beyond as usize * 4),
        }
    }
}
