//! A typed view of a ring's memory. All of the crate's `unsafe` is here.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomic::AtomicU64;
use crate::layout::{
    BUCKET_ENTRIES, CHAINS_OFFSET, DIRECTORY_BUCKETS, DIRECTORY_OFFSET, Header,
    LANE_CONTROLS_OFFSET, LaneControl, MAGIC, VERSION,
};
use crate::tasks::TaskTable;
use crate::{ChainTable, Control, Geometry, Keywords, Lane, TrampolineTable};

/// A ring in memory that another process may write at any time.
///
/// Every byte is reached through an atomic, and every bound comes from the private [`Geometry`],
/// so no content of the ring can lead outside it.
#[derive(Clone, Copy, Debug)]
pub struct Ring<'a> {
    base: NonNull<u8>,
    geometry: Geometry,
    memory: PhantomData<&'a [AtomicU64]>,
}

// SAFETY: a ring is a shared reference to atomics.
unsafe impl Send for Ring<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Ring<'_> {}

impl<'a> Ring<'a> {
    /// Views the memory at `base` as a ring.
    ///
    /// # Safety
    ///
    /// `base` is aligned to 8 bytes and starts `geometry.total_bytes()` bytes that stay mapped
    /// for `'a`. They are readable and writable, except lanes and slots that are never touched.
    /// This process reaches them through `Ring`s alone.
    pub unsafe fn from_raw(base: NonNull<u8>, geometry: Geometry) -> Self {
        Self {
            base,
            geometry,
            memory: PhantomData,
        }
    }

    /// `T` must consist of atomics, and the range must be one that the layout defines.
    #[inline]
    fn atomics<T>(&self, offset: usize, count: usize) -> &'a [T] {
        debug_assert!(offset + count * size_of::<T>() <= self.geometry.total_bytes());
        // SAFETY: the callers below pass aligned ranges inside the mapping that `from_raw` was
        // promised, and atomics are valid for any bytes and under concurrent writes.
        unsafe { std::slice::from_raw_parts(self.base.add(offset).cast().as_ptr(), count) }
    }

    /// The ring's sizes.
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// The ring's header.
    #[inline]
    pub fn header(&self) -> &'a Header {
        &self.atomics(0, 1)[0]
    }

    /// The interned stacks of spawners.
    #[inline]
    pub fn chains(&self) -> ChainTable<'a> {
        ChainTable::new(self.atomics(CHAINS_OFFSET, self.geometry.chain_bytes as usize / 8))
    }

    /// The tasks that live now. It is empty if the producer keeps none.
    #[inline]
    pub fn tasks(&self) -> TaskTable<'a> {
        let start = self.geometry.slots_range(0).start;
        TaskTable(self.atomics(start, self.geometry.slots as usize))
    }

    /// Lane `index`, if the ring has it.
    #[inline]
    pub fn lane(&self, index: u32) -> Option<Lane<'a>> {
        let controls: &[LaneControl] =
            self.atomics(LANE_CONTROLS_OFFSET, self.geometry.lanes as usize);
        let control = controls.get(index as usize)?;
        let range = self.geometry.lane_range(index);
        Some(Lane::new(
            index,
            control,
            self.atomics(range.start, range.len()),
        ))
    }

    /// Every lane that has had an owner.
    pub fn used_lanes(&self) -> impl Iterator<Item = Lane<'a>> + use<'a> {
        let ring = *self;
        let used = self.header().lanes_used.load(Acquire);
        (0..used).map_while(move |index| ring.lane(index as u32))
    }

    fn bucket(&self, thread: u32) -> &'a [AtomicU64] {
        let bucket = thread as usize % DIRECTORY_BUCKETS;
        self.atomics(
            DIRECTORY_OFFSET + bucket * BUCKET_ENTRIES * 8,
            BUCKET_ENTRIES,
        )
    }

    /// Producer: fills in the header of a zeroed ring.
    pub fn initialize(&self, trampolines: &TrampolineTable) {
        let header = self.header();
        header.version.store(VERSION, Relaxed);
        header.lanes.store(self.geometry.lanes, Relaxed);
        header.lane_bytes.store(self.geometry.lane_bytes, Relaxed);
        header.chain_bytes.store(self.geometry.chain_bytes, Relaxed);
        header.slots.store(self.geometry.slots, Relaxed);
        for ([start, end], range) in header.trampolines.iter().zip(trampolines.ranges()) {
            start.store(range.start, Relaxed);
            end.store(range.end, Relaxed);
        }
        header.magic.store(MAGIC, Release);
    }

    /// Producer: gives `thread` the lowest free lane, so that few lanes ever take memory.
    /// A refusal is counted.
    pub fn claim_lane(&self, thread: u32) -> Option<Lane<'a>> {
        let claim = |word: &AtomicU64, value| {
            word.load(Relaxed) == 0 && word.compare_exchange(0, value, Acquire, Relaxed).is_ok()
        };
        // A thread that had this id has ended without freeing its lane.
        for entry in self.bucket(thread).iter().map(|word| word.load(Relaxed)) {
            if let Some(lane) = self
                .lane((entry >> 32) as u32)
                .filter(|_| entry as u32 == thread)
            {
                self.release_lane(thread, lane);
            }
        }
        let mut lanes = (0..).map_while(|index| self.lane(index));
        if let Some(lane) = lanes.find(|lane| lane.control().claim(thread)) {
            let entry = directory_entry(thread, lane);
            if self.bucket(thread).iter().any(|word| claim(word, entry)) {
                let used = u64::from(lane.index()) + 1;
                self.header().lanes_used.fetch_max(used, Release);
                return Some(lane);
            }
            lane.control().owner.store(0, Release);
        }
        self.header().threads_refused.fetch_add(1, Relaxed);
        None
    }

    /// Producer: frees the lane of a thread that ends. Unread records stay readable.
    pub fn release_lane(&self, thread: u32, lane: Lane<'a>) {
        for word in self.bucket(thread) {
            let _ = word.compare_exchange(directory_entry(thread, lane), 0, Relaxed, Relaxed);
        }
        lane.control().release();
    }

    /// Agent: a copy of the published trampoline table.
    pub fn trampolines(&self) -> TrampolineTable {
        let table = self.header().trampolines.each_ref();
        TrampolineTable::new(table.map(|[start, end]| start.load(Relaxed)..end.load(Relaxed)))
    }

    /// Agent: starts a new lease, which makes every thread write a sync point.
    pub fn lease(&self, keywords: Keywords) -> Control {
        self.header().lease(keywords)
    }

    /// Agent: the same, unless there is a lease already.
    pub fn lease_if_free(&self, keywords: Keywords) -> Option<Control> {
        self.header().lease_if_free(keywords)
    }

    /// Agent: keeps the lease `control` alive. False if it has ended.
    pub fn renew(&self, control: Control) -> bool {
        self.header().renew(control)
    }

    /// Either end: ends the lease `control`, unless a newer one has replaced it.
    pub fn end_lease(&self, control: Control) {
        self.header().end_lease(control);
    }
}

fn directory_entry(thread: u32, lane: Lane<'_>) -> u64 {
    u64::from(lane.index()) << 32 | u64::from(thread)
}

/// A ring that one process keeps to itself, for tests and replays.
#[derive(Debug)]
pub struct HeapRing {
    words: Box<[AtomicU64]>,
    geometry: Geometry,
}

impl HeapRing {
    /// A zeroed ring.
    pub fn new(geometry: Geometry) -> Self {
        let words = (0..geometry.total_bytes() / 8).map(|_| AtomicU64::new(0));
        Self {
            words: words.collect(),
            geometry,
        }
    }

    /// The view of it.
    pub fn ring(&self) -> Ring<'_> {
        // SAFETY: `words` is aligned, has the geometry's size, and is private to `self`.
        unsafe { Ring::from_raw(NonNull::from(&*self.words).cast(), self.geometry) }
    }
}
