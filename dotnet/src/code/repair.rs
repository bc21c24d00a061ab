//! Mends what a frame-pointer walk makes of a frame made by on-stack replacement.
//!
//! On x86_64 the replacing code runs below the first-tier frame, which stays. Its frame record has
//! the caller's frame pointer, and in place of a return address either the place where the first
//! tier left off (.NET 8 to 10) or its own start (.NET 11). The true return address is in the
//! first-tier frame's record, which the walk never visits.

use super::{Code, CodeMap, Tier};

impl CodeMap {
    /// Takes the false frame after each replaced one out of `frames`, and returns the indexes, in
    /// the result, of the frames whose caller is therefore missing.
    ///
    /// `frames` is a plain frame-pointer walk, leaf first, of addresses inside instructions: the
    /// return addresses less one. After a walk that found the true callers, this would mistake a
    /// method's call of itself for a false frame.
    pub fn repair(&self, frames: &mut Vec<u64>, time: u64) -> Vec<usize> {
        let mut orphans = Vec::new();
        let mut replaced = None;
        let mut kept = 0;
        frames.retain(|&address| {
            let code = self.at(address, time).map(|code| &**code);
            if replaced
                .take()
                .is_some_and(|callee: &Code| callee.has_false_caller(address, code))
            {
                orphans.push(kept - 1);
                return false;
            }
            replaced = code.filter(|code| code.tier == Tier::OnStackReplacement);
            kept += 1;
            true
        });
        orphans
    }
}

impl Code {
    fn has_false_caller(&self, address: u64, caller: Option<&Self>) -> bool {
        address.wrapping_add(1) == self.start
            || caller.is_some_and(|caller| {
                caller.method == self.method
                    && matches!(caller.tier, Tier::Tier0 | Tier::Tier0Instrumented)
            })
    }
}
