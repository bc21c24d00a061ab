//! The stacks of spawners, interned. The table only grows, so an id holds for the life of the
//! process, and neither a late attach nor a full lane can lose an entry.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomic::AtomicU64;

/// Names an entry of the [`ChainTable`]: it is the index of the entry's first word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ChainId(pub u32);

impl ChainId {
    /// Nobody spawned it: the chain ends here.
    pub const NONE: Self = Self(0);
    /// There was a spawner, but the table had no room for it. Or the callers are unknown.
    pub const LOST: Self = Self(1);
    /// The id of the first entry.
    pub const FIRST: Self = Self(2);
}

/// What an entry leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChainFlags {
    /// Frames between the outermost address and the parent entry are unknown.
    pub partial: bool,
    /// Generations between this entry and its parent repeated themselves and are left out.
    pub respawned: bool,
}

/// One generation: the frames from a spawn up to the start of the spawning task.
#[derive(Clone, Copy, Debug)]
pub struct ChainEntry<'a> {
    /// Who spawned the spawner. Always an earlier entry, so chains have no cycles.
    pub parent: ChainId,
    /// What the entry leaves out.
    pub flags: ChainFlags,
    addresses: &'a [AtomicU64],
}

impl<'a> ChainEntry<'a> {
    /// How many addresses follow the word `first` at `id`, if that starts a well-formed entry.
    #[inline]
    pub fn length(id: ChainId, first: u64) -> Option<usize> {
        let count = usize::from((first >> 32) as u16);
        (count > 0 && (first as u32) < id.0 && id.0 >= ChainId::FIRST.0).then_some(count)
    }

    /// The entry `id`, from its `first` word and the `rest` of a table.
    #[inline]
    pub fn new(id: ChainId, first: u64, rest: &'a [AtomicU64]) -> Option<Self> {
        Some(Self {
            parent: ChainId(first as u32),
            flags: ChainFlags {
                partial: first & PARTIAL != 0,
                respawned: first & RESPAWNED != 0,
            },
            addresses: rest.get(..Self::length(id, first)?)?,
        })
    }

    /// Addresses inside the calling instructions, leaf first. They are not return addresses.
    #[inline]
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = u64> + use<'a> {
        self.addresses.iter().map(|word| word.load(Relaxed))
    }
}

/// A suspended function that the app names itself, so that it needs no debug info. In the chain
/// table it is an entry whose addresses are text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label<'a> {
    /// As Rust's `type_name` gives it.
    pub function: &'a str,
    /// Its source file.
    pub file: &'a str,
    /// The line of the await.
    pub line: u32,
    /// The type that it awaits, or nothing.
    pub awaited: &'a str,
}

impl<'a> Label<'a> {
    /// The bytes of one text.
    const LONGEST: usize = 1024;

    /// The line, then the three texts, each ended by a zero. The names of combinators are endless,
    /// and their start tells enough.
    pub fn to_words(&self) -> Vec<u64> {
        let texts = [self.function, self.file, self.awaited];
        let bytes = texts.map(|text| text.bytes().take(Self::LONGEST).chain([0]));
        let bytes: Vec<_> = bytes.into_iter().flatten().collect();
        let word =
            |bytes: &[u8]| (bytes.iter().rev()).fold(0, |word, &it| word << 8 | u64::from(it));
        let words = bytes.chunks(8).map(word);
        [self.line.into()].into_iter().chain(words).collect()
    }

    /// The label in `entry`, whose texts are copied to `room`.
    pub fn from_entry(entry: &ChainEntry<'_>, room: &'a mut String) -> Option<Self> {
        let mut words = entry.addresses();
        let line = words.next()?.try_into().ok()?;
        let bytes = words.flat_map(u64::to_le_bytes);
        let bytes: Vec<_> = bytes.take(3 * (Self::LONGEST + 1)).collect();
        *room = String::from_utf8_lossy(&bytes).into_owned();
        let mut texts = room.split('\0');
        Some(Self {
            function: texts.next()?,
            file: texts.next()?,
            line,
            awaited: texts.next()?,
        })
    }
}

const PARTIAL: u64 = 1 << 48;
const RESPAWNED: u64 = 1 << 49;

/// Where a reader finds entries: in the table itself, or in copies that it makes as it goes.
pub trait Chains {
    /// The entry `id`, if there is a well-formed one.
    fn entry(&mut self, id: ChainId) -> Option<ChainEntry<'_>>;
}

impl Chains for ChainTable<'_> {
    #[inline]
    fn entry(&mut self, id: ChainId) -> Option<ChainEntry<'_>> {
        self.get(id)
    }
}

impl<T: Chains> Chains for &mut T {
    #[inline]
    fn entry(&mut self, id: ChainId) -> Option<ChainEntry<'_>> {
        T::entry(self, id)
    }
}

/// A view of a ring's chain table.
#[derive(Clone, Copy, Debug)]
pub struct ChainTable<'a> {
    words: &'a [AtomicU64],
}

impl<'a> ChainTable<'a> {
    /// A table in these words, such as a copy of a ring's.
    pub fn new(words: &'a [AtomicU64]) -> Self {
        Self { words }
    }

    /// The entry `id`, if the table has a well-formed one there.
    #[inline]
    pub fn get(&self, id: ChainId) -> Option<ChainEntry<'a>> {
        let (first, rest) = self.words.get(id.0 as usize..)?.split_first()?;
        ChainEntry::new(id, first.load(Acquire), rest)
    }

    /// How many words an entry with these addresses takes.
    pub fn words_for(addresses: &[u64]) -> usize {
        1 + addresses.len()
    }

    /// How many words the table has.
    pub fn capacity(&self) -> usize {
        self.words.len()
    }

    /// Producer: writes an entry into words that the caller has reserved. False if it does not fit.
    pub fn put(&self, id: ChainId, parent: ChainId, flags: ChainFlags, addresses: &[u64]) -> bool {
        let start = id.0 as usize;
        let room = self.words.get(start..start + Self::words_for(addresses));
        let (Some([first, rest @ ..]), Ok(count)) = (room, u16::try_from(addresses.len())) else {
            return false;
        };
        for (word, address) in rest.iter().zip(addresses) {
            word.store(*address, Relaxed);
        }
        let bit = |set, bit| if set { bit } else { 0 };
        let flags = bit(flags.partial, PARTIAL) | bit(flags.respawned, RESPAWNED);
        first.store(
            u64::from(parent.0) | u64::from(count) << 32 | flags,
            Release,
        );
        true
    }
}
