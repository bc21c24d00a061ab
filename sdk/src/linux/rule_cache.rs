//! Keeps the rules that walks have read, without a lock.
//!
//! A rule of a library holds only until something is unloaded. The library is on the stack of the
//! thread that stores the rule, so the store comes before that `dlclose`, and before the emptying
//! that follows it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::loader;
use super::rules::{FrameRule, Rule};

const SET_BITS: u32 = 12;
/// An entry is two words, each with the address's high bits and then half of the packed rule. So
/// words that were stored for different addresses never pass for one entry.
type Entry = [AtomicU64; 2];
const HALF_BITS: u32 = 28;

// The packed rule, from its lowest bit.
const KIND_BITS: u32 = 3;
const PERMANENT: u64 = 1 << KIND_BITS;
const OFFSET_BITS: u32 = 17;
const OFFSET_SHIFTS: [u32; 3] = [4, 4 + OFFSET_BITS, 4 + 2 * OFFSET_BITS];

static CACHE: [[Entry; 2]; 1 << SET_BITS] =
    [const { [const { [const { AtomicU64::new(0) }; 2] }; 2] }; 1 << SET_BITS];
/// The loader's count of unloads when the cache was last emptied.
static EMPTIED_AT: AtomicU64 = AtomicU64::new(0);

/// One walk's view of the cache.
#[derive(Default)]
pub struct Rules {
    /// Asking the loader takes its lock, so only a walk that meets a library does, and only once.
    libraries_checked: bool,
}

impl Rules {
    #[inline]
    pub fn at(&mut self, address: u64) -> Rule {
        match find(address) {
            Some(packed) if packed & PERMANENT != 0 || self.libraries_checked => unpack(packed),
            Some(_) => self.after_check(address),
            None => read(address),
        }
    }

    #[inline(never)]
    fn after_check(&mut self, address: u64) -> Rule {
        let Some(unloads) = loader::unloads() else {
            return Rule::Unknown;
        };
        if EMPTIED_AT.load(Acquire) != unloads {
            for word in CACHE.as_flattened().as_flattened() {
                // Pages that were never written stay without memory.
                if word.load(Relaxed) != 0 {
                    word.store(0, Relaxed);
                }
            }
            EMPTIED_AT.store(unloads, Release);
        }
        self.libraries_checked = true;
        self.at(address)
    }
}

#[inline]
fn place(address: u64) -> (u64, &'static [Entry; 2]) {
    let tag = address >> SET_BITS;
    (tag, &CACHE[(address ^ tag) as usize % CACHE.len()])
}

#[inline]
fn find(address: u64) -> Option<u64> {
    let (tag, entries) = place(address);
    entries.iter().find_map(|[low, high]| {
        let half = |word: &AtomicU64| {
            let half = word.load(Relaxed) ^ tag << HALF_BITS;
            (half >> HALF_BITS == 0 && tag.leading_zeros() >= HALF_BITS).then_some(half)
        };
        Some(half(low)? | half(high)? << HALF_BITS)
    })
}

#[cold]
fn read(address: u64) -> Rule {
    let found = loader::find_map(|object| {
        let read = || (Rule::read(object, address), object.is_permanent());
        object.holds(address).then(read)
    });
    let (rule, permanent) = match found {
        Ok(Some(found)) => found,
        // A library may come to lie here, and loads do not empty the cache.
        Ok(None) | Err(loader::Forking) => return Rule::Unknown,
    };
    let (tag, [first, second]) = place(address);
    if let Some(packed) = pack(rule).filter(|_| tag.leading_zeros() >= HALF_BITS) {
        let packed = packed | if permanent { PERMANENT } else { 0 };
        let [low, high] = if first[0].load(Relaxed) == 0 {
            first
        } else {
            second
        };
        low.store(tag << HALF_BITS | field(packed, 0, HALF_BITS), Relaxed);
        high.store(tag << HALF_BITS | packed >> HALF_BITS, Relaxed);
    }
    rule
}

/// `None` for a frame of 1 MiB or more, whose rule is read each time.
fn pack(rule: Rule) -> Option<u64> {
    match rule {
        Rule::Unknown => Some(0),
        Rule::Root => Some(1),
        Rule::Trampoline => Some(2),
        Rule::OtherTrampoline => Some(3),
        Rule::Frame(frame) => {
            let offsets = [frame.cfa_offset, frame.return_below_cfa, frame.fp_below_cfa];
            let mut fields = offsets.into_iter().zip(OFFSET_SHIFTS);
            fields.try_fold(4 + u64::from(frame.from_fp), |packed, (bytes, shift)| {
                let fits = bytes.is_multiple_of(8) && bytes / 8 < 1 << OFFSET_BITS;
                fits.then(|| packed | (bytes / 8) << shift)
            })
        }
    }
}

#[inline]
fn unpack(packed: u64) -> Rule {
    let offset = |index: usize| field(packed, OFFSET_SHIFTS[index], OFFSET_BITS) * 8;
    match field(packed, 0, KIND_BITS) {
        0 => Rule::Unknown,
        1 => Rule::Root,
        2 => Rule::Trampoline,
        3 => Rule::OtherTrampoline,
        kind => Rule::Frame(FrameRule {
            from_fp: kind == 5,
            cfa_offset: offset(0),
            return_below_cfa: offset(1),
            fp_below_cfa: offset(2),
        }),
    }
}

#[inline]
fn field(packed: u64, shift: u32, bits: u32) -> u64 {
    (packed >> shift) & ((1 << bits) - 1)
}
