//! The collector's lists of regions, and how to tell that it has run.

use std::time::{Duration, Instant};

use crate::heap::{Collector, LayoutError, Target};

// GcDacVars
const GENERATION_BYTES: u64 = 0x08;
const GENERATION_TABLE: u64 = 0x30;
const ALLOCATING_REGION: u64 = 0x50;
const ALLOCATED_END: u64 = 0x78;
const HEAP_COUNT: u64 = 0xb0;
const HEAPS: u64 = 0xb8;
const HEAP_OFFSETS: u64 = 0xf0;
const GENERATION_OFFSETS: u64 = 0xf8;
// Indices into those two arrays of offsets
const HEAP_FIELDS: [u64; 3] = [18, 1, 0];
const FIRST_REGION: u64 = 1;

// heap_segment
const REGION_END: u64 = 0;
const REGION_RESERVED: u64 = 16;
const REGION_START: u64 = 32;
const REGION_FLAGS: u64 = 40;
const REGION_NEXT: u64 = 48;
const IS_FROZEN: u64 = 1;

// Each generation's dynamic_data ends in a pointer to its static_data. These lie before that pointer.
const SURVIVED_BYTES: u64 = 15 * 8;
const COLLECTIONS: u64 = 9 * 8;
const DURATION: u64 = 2 * 8;
const DYNAMIC_DATA_BYTES: u64 = 21 * 8;
const STATIC_DATA_BYTES: u64 = 56;
/// How far from the table of generations the dynamic data is looked for.
const DYNAMIC_DATA_REACH: u64 = 4096;

/// Then come those of large and of pinned objects, which are collected with it.
pub const OLDEST: usize = 2;
const GENERATIONS: u64 = 5;
const MAX_HEAPS: u32 = 1024;
const MAX_REGIONS: usize = 1 << 20;
const POLL: Duration = Duration::from_micros(200);

/// A run of objects of one generation.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub generation: usize,
    /// Not so for large and pinned objects.
    pub may_hold_tasks: bool,
}

/// All regions, by address.
pub struct Regions(pub Vec<Region>);

impl Regions {
    /// What is in no region has been allocated since.
    pub fn generation_of(&self, address: u64) -> usize {
        let after = self.0.partition_point(|region| region.start <= address);
        let region = self.0[..after].last().filter(|it| address < it.end);
        region.map_or(0, |region| region.generation)
    }
}

/// For each generation, what changes at the start, in the middle and at the end of its collection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    generations: [[u64; 3]; OLDEST + 1],
    heaps: u32,
}

impl Stamp {
    /// The youngest generation whose objects have stayed in place since `earlier`.
    pub fn kept_since(&self, earlier: &Self) -> usize {
        let mut pairs = self.generations.iter().zip(&earlier.generations);
        let collected = pairs.rposition(|(now, then)| now != then);
        // Regions are handed from heap to heap when their number changes.
        collected.map_or(usize::from(self.heaps != earlier.heaps), |oldest| {
            oldest + 1
        })
    }
}

pub struct Generations<'a> {
    target: &'a dyn Target,
    collector: Collector,
    /// The end of the youngest generation's dynamic data, in the first heap.
    counts: u64,
}

impl<'a> Generations<'a> {
    pub fn find(target: &'a dyn Target, collector: Collector) -> Result<Self, LayoutError> {
        let mut found = Self {
            target,
            collector,
            counts: 0,
        };
        let [table, ..] =
            (found.heap(0)).ok_or(LayoutError::Unknown("the table of generations"))?;
        let near =
            table.saturating_sub(DYNAMIC_DATA_REACH)..table.saturating_add(DYNAMIC_DATA_REACH);
        let counts = near
            .step_by(8)
            .find(|&at| found.has_counts_at(at).is_some());
        found.counts = counts.ok_or(LayoutError::Unknown("the count of collections"))?;
        Ok(found)
    }

    fn has_counts_at(&self, at: u64) -> Option<()> {
        let of = |generation, before| {
            (self.target).word(at.checked_sub(before)?, generation * DYNAMIC_DATA_BYTES)
        };
        let first = of(0, 0)?;
        let follows = |index| of(index, 0) == first.checked_add(index * STATIC_DATA_BYTES);
        (1..GENERATIONS).all(follows).then_some(())?;
        // The oldest first, since the counts can grow meanwhile.
        let counts = [2, 1, 0].map(|generation| of(generation, COLLECTIONS));
        (counts.is_sorted() && counts[2]? <= u32::MAX.into()).then_some(())
    }

    fn variable(&self, offset: u64) -> Option<u64> {
        self.target.word(self.collector.variables, offset)
    }

    fn heap_count(&self) -> Option<u32> {
        match self.variable(HEAP_COUNT)? {
            0 => Some(1),
            count => self.target.u32(count, 0).filter(|&it| it <= MAX_HEAPS),
        }
    }

    /// Where a heap has its generations, the region that it allocates in, and that region's true end.
    fn heap(&self, index: u32) -> Option<[u64; 3]> {
        let [table, region, end] = match self.variable(HEAPS)? {
            0 => [GENERATION_TABLE, ALLOCATING_REGION, ALLOCATED_END].map(|it| self.variable(it)),
            heaps => {
                let heap = (self.target).word(self.target.word(heaps, 0)?, 8 * u64::from(index))?;
                HEAP_FIELDS.map(|field| heap.checked_add(self.offset(HEAP_OFFSETS, field)?))
            }
        };
        Some([table?, region?, end?])
    }

    fn offset(&self, array: u64, index: u64) -> Option<u64> {
        let offset = self.target.u32(self.variable(array)?, 4 * index)?;
        Some(offset.into())
    }

    /// Waits while objects move. `None` if they still do at `deadline`.
    pub fn stamp(&self, deadline: Instant) -> Result<Option<Stamp>, LayoutError> {
        loop {
            let moving = self.target.u32(self.collector.moving, 0);
            if moving.ok_or(LayoutError::Unreadable)? == 0 {
                return self.read_stamp().ok_or(LayoutError::Unreadable).map(Some);
            } else if Instant::now() > deadline {
                return Ok(None);
            }
            std::thread::sleep(POLL);
        }
    }

    fn read_stamp(&self) -> Option<Stamp> {
        const BYTES: u64 = OLDEST as u64 * DYNAMIC_DATA_BYTES + SURVIVED_BYTES;
        let first = self.counts.checked_sub(SURVIVED_BYTES)?;
        let bytes: [u8; BYTES as usize] = self.target.bytes(first, 0)?;
        let generations = std::array::from_fn(|generation| {
            let end = generation as u64 * DYNAMIC_DATA_BYTES + SURVIVED_BYTES;
            [COLLECTIONS, SURVIVED_BYTES, DURATION].map(|before| word(&bytes, end - before))
        });
        Some(Stamp {
            generations,
            heaps: self.heap_count()?,
        })
    }

    /// `None` if the lists are broken, as they are while the collector changes them.
    pub fn regions(&self) -> Option<Regions> {
        let target = self.target;
        let heap_start = target.word(self.collector.heap_start, 0)?;
        let heap_end = target.word(self.collector.heap_end, 0)?;
        let generation_bytes = self.variable(GENERATION_BYTES)?;
        let first_region = self.offset(GENERATION_OFFSETS, FIRST_REGION)?;
        let mut regions = Vec::new();
        let mut visits = 0..MAX_REGIONS;
        for heap in 0..self.heap_count()? {
            let [table, allocating, allocated_end] = self.heap(heap)?;
            let allocating = target.word(allocating, 0)?;
            let allocated_end = target.word(allocated_end, 0)?;
            for generation in 0..GENERATIONS {
                let entry = table.checked_add(generation.checked_mul(generation_bytes)?)?;
                let mut at = target.word(entry, first_region)?;
                while at != 0 {
                    visits.next()?;
                    let bytes: [u8; REGION_NEXT as usize + 8] = target.bytes(at, 0)?;
                    let (start, reserved) =
                        (word(&bytes, REGION_START), word(&bytes, REGION_RESERVED));
                    let end = match at == allocating {
                        true => allocated_end,
                        false => word(&bytes, REGION_END),
                    };
                    if word(&bytes, REGION_FLAGS) & IS_FROZEN == 0 {
                        let is_sound = [heap_start, start, end, reserved, heap_end].is_sorted();
                        regions.push(is_sound.then_some(Region {
                            start,
                            end,
                            generation: OLDEST.min(generation as usize),
                            may_hold_tasks: generation as usize <= OLDEST,
                        })?);
                    }
                    at = word(&bytes, REGION_NEXT);
                }
            }
        }
        // A collector with segments has one that is in three lists. It counts as the youngest.
        regions.sort_unstable_by_key(|region| (region.start, region.generation));
        regions.dedup_by_key(|region| region.start);
        Some(Regions(regions))
    }
}

fn word(bytes: &[u8], offset: u64) -> u64 {
    let found = bytes[offset as usize..].first_chunk();
    u64::from_le_bytes(*found.expect("the offsets are constants"))
}
