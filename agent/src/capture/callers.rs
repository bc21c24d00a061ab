//! Bounds the distinct async callers that one process adds to a profile. It can make up any number,
//! and each takes memory here and room in a daemon's history.

use std::hash::BuildHasher;

use awaitscope_stitch::{SeededSet, Step};

use super::allowance::{Credit, Rate, shortage};

/// A frame counts once under each distinct path from the root. Only a new profile brings more room.
const PATHS: Rate = Rate {
    per_second: 2048,
    most: 1 << 19,
};
/// A new address also takes a name.
const PATHS_PER_ADDRESS: usize = 8;

pub struct Callers {
    /// By their hashes.
    paths: SeededSet<u64>,
    addresses: SeededSet<u64>,
    credit: Credit,
}

impl Default for Callers {
    fn default() -> Self {
        Self {
            paths: SeededSet::default(),
            addresses: SeededSet::default(),
            credit: Credit::new(Rate {
                most: PATHS.most / shortage() as i64,
                ..PATHS
            }),
        }
    }
}

impl Callers {
    /// Whether the profile has `steps`, which are root first, or room for them.
    pub fn admit<A: Copy>(&mut self, steps: &[Step<A>], address: impl Fn(A) -> u64) -> bool {
        let words = steps.iter().map(|step| match *step {
            Step::Call(at) => (0_u8, address(at)),
            Step::Waiting(at) => (1, address(at)),
            Step::Resumed(at) => (2, address(at)),
            Step::Spawn => (3, 0),
            Step::Respawned => (4, 0),
        });
        let hasher = self.paths.hasher().clone();
        let longer = |path: u64, (kind, address): (u8, u64)| {
            hasher.hash_one((path.wrapping_add(kind.into()), address))
        };
        if steps.is_empty() || self.paths.contains(&words.clone().fold(0, longer)) {
            return true;
        }
        if !self.credit.is_left() {
            return false;
        }
        let mut path = 0;
        for word in words {
            path = longer(path, word);
            if self.paths.insert(path) {
                let is_new = self.addresses.insert(word.1);
                (self.credit).spend(if is_new { PATHS_PER_ADDRESS } else { 1 });
            }
        }
        true
    }

    /// A new profile begins, which has none of them.
    pub fn forget(&mut self) {
        (self.paths, self.addresses) = Default::default();
        self.credit.refill();
    }
}
