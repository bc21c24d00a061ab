//! Made-up apps whose true callers are known. Under loss, delay and reordering a join may lose a
//! parent, but never gives a wrong one. `AWAITSCOPE_TEST_SEED` chooses other apps.

mod app;
mod samples;
mod waits;

/// SplitMix64.
struct Dice(u64);

impl Dice {
    /// One for each of `count` runs. Each comes with its number.
    fn for_runs(count: u64) -> impl Iterator<Item = (u64, Self)> {
        let seed: u64 = std::env::var("AWAITSCOPE_TEST_SEED").map_or(0, |it| it.parse().unwrap());
        (0..count).map(move |run| (run, Self(seed << 32 | run)))
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % limit
    }

    /// Never for 0.
    fn once_in(&mut self, count: usize) -> bool {
        count > 0 && self.below(count) == 0
    }
}
