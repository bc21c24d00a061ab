//! Gives equal spawn chains one entry in the ring's chain table, without a lock.

use std::iter::successors;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use awaitscope_protocol::{ChainEntry, ChainFlags, ChainId, ChainTable, Ring};

const INDEX_BITS: u32 = 18;
const MAX_PROBES: usize = 64;

/// A task may repeat the spawn of an ancestor, as recursion does, until it has this many ancestors.
const MAX_REPEATING_GENERATIONS: usize = 32;
/// Repeats from several sites multiply, so the process as a whole has an allowance too.
const MAX_REPEATING_ENTRIES: usize = 4096;
/// How far back a repeat is looked for.
const MAX_GENERATIONS: usize = 1024;

pub(crate) static INTERNER: Interner = Interner::new();

/// All zeros at first, so it takes no room in the binary.
pub(crate) struct Interner {
    /// An open-addressed hash table of chain ids; 0 is free.
    index: [AtomicU32; 1 << INDEX_BITS],
    reserved_words: AtomicUsize,
    repeating_entries: AtomicUsize,
}

#[derive(Clone, Copy)]
struct Key<'a> {
    parent: ChainId,
    flags: ChainFlags,
    addresses: &'a [u64],
}

impl Key<'_> {
    #[inline(always)]
    fn has_frames_of(&self, entry: &ChainEntry<'_>) -> bool {
        let addresses = entry.addresses();
        addresses.len() == self.addresses.len()
            && addresses
                .zip(self.addresses)
                .all(|(one, &other)| one == other)
    }

    #[inline(always)]
    fn is_at(&self, chains: ChainTable<'_>, id: ChainId) -> bool {
        chains.get(id).is_some_and(|entry| {
            entry.parent == self.parent && entry.flags == self.flags && self.has_frames_of(&entry)
        })
    }

    #[inline(always)]
    fn hash(&self) -> usize {
        let mix = |hash: u64, word: &u64| {
            (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let hash = self.addresses.iter().fold(self.parent.0.into(), mix);
        (hash >> (64 - INDEX_BITS)) as usize
    }
}

impl Interner {
    const fn new() -> Self {
        Self {
            index: [const { AtomicU32::new(0) }; 1 << INDEX_BITS],
            reserved_words: AtomicUsize::new(0),
            repeating_entries: AtomicUsize::new(0),
        }
    }

    /// The id of `addresses` under `parent`, or [`ChainId::LOST`] if there is no room.
    pub fn intern(
        &self,
        ring: Ring<'_>,
        parent: ChainId,
        flags: ChainFlags,
        addresses: &[u64],
    ) -> ChainId {
        let chains = ring.chains();
        let key = Key {
            parent,
            flags,
            addresses,
        };
        self.find(chains, key)
            .or_else(|| self.insert(chains, self.fold_repeats(chains, key)))
            .unwrap_or_else(|| {
                ring.header().chains_refused.fetch_add(1, Relaxed);
                ChainId::LOST
            })
    }

    /// The id of `addresses` under `parent`, if the first place that it could have holds it.
    #[inline(always)]
    pub fn glance(
        &self,
        ring: Ring<'_>,
        parent: ChainId,
        flags: ChainFlags,
        addresses: &[u64],
    ) -> Option<ChainId> {
        let key = Key {
            parent,
            flags,
            addresses,
        };
        let id = ChainId(self.index[key.hash()].load(Acquire));
        key.is_at(ring.chains(), id).then_some(id)
    }

    /// How many words at the start of the chain table may hold entries.
    pub fn used_words(&self) -> usize {
        ChainId::FIRST.0 as usize + self.reserved_words.load(Relaxed)
    }

    fn probes(&self, key: Key<'_>) -> impl Iterator<Item = &AtomicU32> {
        let start = key.hash();
        (start..start + MAX_PROBES).map(|slot| &self.index[slot % self.index.len()])
    }

    fn find(&self, chains: ChainTable<'_>, key: Key<'_>) -> Option<ChainId> {
        self.probes(key)
            .map(|slot| ChainId(slot.load(Acquire)))
            .take_while(|&id| id != ChainId::NONE)
            .find(|&id| key.is_at(chains, id))
    }

    /// A task that respawns itself for ever would make an entry each time. Past the allowance it
    /// takes the place of its oldest equal ancestor, marked as respawned.
    fn fold_repeats<'a>(&self, chains: ChainTable<'_>, key: Key<'a>) -> Key<'a> {
        let (mut generations, mut oldest_equal, mut folded_before) = (0, None, false);
        let ancestors = successors(chains.get(key.parent), |entry| chains.get(entry.parent));
        for ancestor in ancestors.take(MAX_GENERATIONS) {
            generations += 1;
            folded_before |= ancestor.flags.respawned;
            if key.has_frames_of(&ancestor) {
                oldest_equal = Some(ancestor.parent);
            }
        }
        let allowed = || {
            !folded_before
                && generations < MAX_REPEATING_GENERATIONS
                && self.repeating_entries.fetch_add(1, Relaxed) < MAX_REPEATING_ENTRIES
        };
        match oldest_equal {
            Some(parent) if !allowed() => Key {
                parent,
                flags: ChainFlags {
                    respawned: true,
                    ..key.flags
                },
                ..key
            },
            _ => key,
        }
    }

    fn insert(&self, chains: ChainTable<'_>, key: Key<'_>) -> Option<ChainId> {
        let mut written = None;
        for slot in self.probes(key) {
            let mut present = slot.load(Acquire);
            if present == 0 {
                let id = written.or_else(|| self.write_entry(chains, key))?;
                written = Some(id);
                match slot.compare_exchange(0, id.0, AcqRel, Acquire) {
                    Ok(_) => return Some(id),
                    Err(winner) => present = winner,
                }
            }
            if key.is_at(chains, ChainId(present)) {
                return Some(ChainId(present));
            }
        }
        None
    }

    fn write_entry(&self, chains: ChainTable<'_>, key: Key<'_>) -> Option<ChainId> {
        let words = ChainTable::words_for(key.addresses);
        if self.used_words() + words > chains.capacity() {
            return None;
        }
        let reserved = u32::try_from(self.reserved_words.fetch_add(words, Relaxed)).ok()?;
        let id = ChainId(ChainId::FIRST.0 + reserved);
        chains
            .put(id, key.parent, key.flags, key.addresses)
            .then_some(id)
    }
}

#[cfg(test)]
mod tests {
    use awaitscope_protocol::{Geometry, HeapRing};

    use super::*;

    /// Each use gets an interner of its own, which is too large for a stack.
    macro_rules! interner {
        () => {{
            static INTERNER: Interner = Interner::new();
            &INTERNER
        }};
    }

    fn generations(ring: Ring, id: ChainId) -> Vec<(u64, bool)> {
        let chains = ring.chains();
        successors(chains.get(id), |entry| chains.get(entry.parent))
            .map(|entry| (entry.addresses().next().unwrap(), entry.flags.respawned))
            .collect()
    }

    fn spawn_from(interner: &Interner, ring: Ring, sites: impl Iterator<Item = u64>) -> ChainId {
        sites.fold(ChainId::NONE, |parent, site| {
            interner.intern(ring, parent, ChainFlags::default(), &[site])
        })
    }

    #[test]
    fn racing_threads_agree_on_ids() {
        let (interner, memory) = (interner!(), HeapRing::new(Geometry::SMALL));
        let ring = memory.ring();
        let all = || {
            (1..3000)
                .map(|n| spawn_from(interner, ring, [n % 7, n + 7].into_iter()))
                .collect::<Vec<_>>()
        };
        let (ours, theirs) = std::thread::scope(|scope| {
            let theirs = scope.spawn(all);
            (all(), theirs.join().unwrap())
        });
        assert_eq!(ours, theirs);
        assert_eq!(generations(ring, ours[9]), [(17, false), (3, false)]);
    }

    #[test]
    fn distinct_generations_and_short_recursion_stay_whole() {
        let (interner, memory) = (interner!(), HeapRing::new(Geometry::SMALL));
        let ring = memory.ring();
        assert_eq!(
            generations(ring, spawn_from(interner, ring, 1..=200)).len(),
            200
        );
        let recursive = spawn_from(interner, ring, [900; 20].into_iter());
        assert_eq!(generations(ring, recursive), [(900, false); 20]);
    }

    #[test]
    fn endless_respawning_settles_under_its_first_parent() {
        let (interner, memory) = (interner!(), HeapRing::new(Geometry::SMALL));
        let ring = memory.ring();
        let id = spawn_from(
            interner,
            ring,
            [1].into_iter().chain(std::iter::repeat_n(2, 10_000)),
        );
        assert_eq!(generations(ring, id), [(2, true), (1, false)]);
        assert!(interner.used_words() < 100);
    }

    #[test]
    fn respawning_from_random_sites_stays_bounded() {
        let (interner, memory) = (interner!(), HeapRing::new(Geometry::SMALL));
        let ring = memory.ring();
        let mut random = 1u64;
        for _ in 0..2000 {
            let sites = std::iter::repeat_with(|| {
                random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
                10 + (random >> 62)
            });
            let id = spawn_from(interner, ring, [1].into_iter().chain(sites.take(60)));
            assert_eq!(generations(ring, id).last(), Some(&(1, false)));
        }
        assert!(interner.used_words() < 60_000, "{}", interner.used_words());
    }

    #[test]
    fn a_full_table_refuses_and_counts_and_keeps_what_it_has() {
        let (interner, memory) = (interner!(), HeapRing::new(Geometry::SMALL));
        let ring = memory.ring();
        let intern = |n| interner.intern(ring, ChainId::NONE, ChainFlags::default(), &[n; 500]);
        let fitted = (0..).take_while(|&n| intern(n) != ChainId::LOST).count();
        assert_eq!(fitted, ring.chains().capacity() / 501);
        assert_eq!(ring.header().chains_refused.load(Relaxed), 1);
        assert_eq!(intern(0), ChainId::FIRST);
    }
}
