//! Hands out the slots of the task table, without a lock.
//!
//! Each thread has a list of free ones. Tasks often end on another thread than they began on, so
//! a list that has grown long goes to a shared stack of lists.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use awaitscope_protocol::tasks::{MAX_SLOTS, Slot};
use awaitscope_protocol::{Ring, TaskId};

use crate::platform;

/// A page of them.
const FRESH_AT_ONCE: u32 = 32;
const LONGEST_LIST: u32 = 128;

static USED: AtomicU32 = AtomicU32::new(0);
/// The id that the top list's first slot will have. No id comes twice, so neither does this word.
static LISTS: AtomicU64 = AtomicU64::new(0);

pub fn used() -> u32 {
    USED.load(Relaxed)
}

/// A free slot has the id of the next one in `since`, and that of the next list in `lease`.
pub struct FreeSlots {
    first: Cell<TaskId>,
    /// Since the list was taken or given away.
    surplus: Cell<u32>,
}

impl FreeSlots {
    pub const fn new() -> Self {
        Self {
            first: Cell::new(TaskId::NONE),
            surplus: Cell::new(0),
        }
    }

    /// The caller fills the slot in, its id last.
    #[inline]
    pub fn take(&self, ring: Ring<'static>) -> Option<(TaskId, &'static Slot)> {
        if self.first.get() == TaskId::NONE {
            self.refill()?;
        }
        let id = self.first.get();
        let slot = ring.tasks().at(id)?;
        self.first.set(TaskId(slot.since.load(Relaxed)));
        self.surplus.set(self.surplus.get().saturating_sub(1));
        Some((id, slot))
    }

    #[inline]
    pub fn put(&self, id: TaskId, slot: &Slot) {
        if self.surplus.get() == LONGEST_LIST {
            self.give_away();
        }
        slot.id.store(0, Relaxed);
        slot.since.store(self.first.replace(id.next()).0, Relaxed);
        self.surplus.set(self.surplus.get() + 1);
    }

    #[cold]
    pub fn give_away(&self) {
        self.surplus.set(0);
        let first = self.first.replace(TaskId::NONE);
        let ring = platform::ring().filter(|_| first != TaskId::NONE);
        if let Some(slot) = ring.and_then(|ring| ring.tasks().at(first)) {
            let _ = LISTS.fetch_update(Release, Relaxed, |next| {
                slot.lease.store(next, Relaxed);
                Some(first.0)
            });
        }
    }

    #[cold]
    fn refill(&self) -> Option<()> {
        let ring = platform::ring()?;
        let next_list = |first| {
            let slot = ring.tasks().at(TaskId(first)).filter(|_| first != 0)?;
            Some(slot.lease.load(Relaxed))
        };
        let shared = LISTS.fetch_update(Acquire, Acquire, next_list).ok();
        let Some(first) = shared.map(TaskId).or_else(|| fresh(ring)) else {
            ring.header().slots_refused.fetch_add(1, Relaxed);
            return None;
        };
        self.first.set(first);
        Some(())
    }
}

fn fresh(ring: Ring<'_>) -> Option<TaskId> {
    let capacity = ring.tasks().first(MAX_SLOTS.into()).len() as u32;
    let more = |used: u32| Some(used + FRESH_AT_ONCE).filter(|&used| used <= capacity);
    let start = USED.fetch_update(Relaxed, Relaxed, more).ok()?;
    let end = start + FRESH_AT_ONCE;
    platform::make_slots_writable(end).then_some(())?;
    let slots = &ring.tasks().first(end.into())[start as usize..];
    for (slot, next) in slots.iter().zip(start + 1..end) {
        slot.since.store(TaskId::first(next).0, Relaxed);
    }
    ring.header().slots_used.fetch_max(end.into(), Relaxed);
    Some(TaskId::first(start))
}
