//! Finds the collector's variables through `g_dacTable`, a table of the addresses of the runtime's
//! globals. Its order changes with each version, so entries are known by what they point at.

use object::{Object, ObjectSegment, ObjectSymbol};

use super::{LayoutError, Target};

/// Both are well inside this many entries.
const ENTRIES: u64 = 64;

// The collector's `GcDacVars`. Within one major version it only grows.
const GC_INTERFACE_VERSION: u8 = 2;
const GENERATION_COUNT: u64 = 0x10;
const MAX_GENERATION: u64 = 0x38;
const STRUCTURES_INVALID_COUNT: u64 = 0xc0;

const MIN_HEAP_START: u64 = 1 << 32;
const MIN_HEAP_BYTES: u64 = 1 << 20;
const PAGE_BYTES: u64 = 4096;

/// How far the runtime's table of globals is from the place where the start of `file` is mapped.
/// `None` unless `file` is `libcoreclr.so` or the executable of a single-file app.
pub fn globals_offset(file: &[u8]) -> Option<u64> {
    let elf = object::read::elf::ElfFile64::<object::Endianness>::parse(file).ok()?;
    let mut symbols = elf.dynamic_symbols();
    let table =
        symbols.find(|symbol| symbol.name() == Ok("g_dacTable") && !symbol.is_undefined())?;
    let first = elf.segments().next()?;
    let start = first.address().checked_sub(first.file_range().0)?;
    table.address().checked_sub(start)
}

/// The addresses of its variables.
#[derive(Clone, Copy, Debug)]
pub struct Collector {
    /// Its `GcDacVars`.
    pub variables: u64,
    pub heap_start: u64,
    pub heap_end: u64,
    /// Not 0 from the end of a collection's marking until all objects are in their new places.
    pub moving: u64,
}

impl Collector {
    pub fn find(target: &dyn Target, table: u64) -> Result<Self, LayoutError> {
        let entries = (0..ENTRIES).map(|index| target.word(table, 8 * index));
        let entries: Vec<_> = entries
            .collect::<Option<_>>()
            .ok_or(LayoutError::Unreadable)?;
        let moving = entries.iter().filter_map(|&entry| moving(target, entry));
        let (variables, moving) =
            only(moving).ok_or(LayoutError::Unknown("the collector's state"))?;
        let bounds = entries.windows(2).filter(|pair| are_bounds(target, pair));
        let bounds = only(bounds).ok_or(LayoutError::Unknown("the heap's address range"))?;
        Ok(Self {
            variables,
            heap_start: bounds[0],
            heap_end: bounds[1],
            moving,
        })
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

fn moving(target: &dyn Target, entry: u64) -> Option<(u64, u64)> {
    let variables = target.word(entry, 0)?;
    let fits = target.bytes(variables, 0)? == [GC_INTERFACE_VERSION]
        && target.word(variables, GENERATION_COUNT)? == 5
        && target.u32(target.word(variables, MAX_GENERATION)?, 0)? == 2;
    let count = target.word(variables, STRUCTURES_INVALID_COUNT)?;
    // Each heap of a server collector adds one.
    (fits && target.u32(count, 0)? <= u16::MAX.into()).then_some((variables, count))
}

fn are_bounds(target: &dyn Target, pair: &[u64]) -> bool {
    let (Some(start), Some(end)) = (target.word(pair[0], 0), target.word(pair[1], 0)) else {
        return false;
    };
    start >= MIN_HEAP_START
        && end.saturating_sub(start) >= MIN_HEAP_BYTES
        && (start | end) % PAGE_BYTES == 0
}
