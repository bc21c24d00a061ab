//! What is held of one task until it is known which of its children it has waited for.

use std::mem::take;

use awaitscope_protocol::{OffTime, Taker};
use rustc_hash::FxHashMap;

use super::joins::{self, Child, NO_STACK, Wait};
use super::share::{Piece, compact};

/// Times by the number of their stack.
pub type Ledger = FxHashMap<u32, OffTime>;

#[derive(Default)]
pub struct Task {
    /// Its waits and those of the children that it has awaited, as far as that is decided.
    pub timeline: Vec<Piece>,
    pub waits: Vec<Wait>,
    pub children: Vec<Child>,
    /// The last suspension that a branch has told of, the resume after it, and the resume before.
    suspended: u64,
    resumed: [u64; 2],
    pub child_pieces: usize,
    pub has_seen_sweep: bool,
    /// It, or a child of it, is among those that are kept.
    pub must_stay: bool,
}

impl Task {
    /// When the waits began of which a branch has taken its share at `end`. One that was polled
    /// last time too has had only the last.
    pub fn start_of(&mut self, taker: Taker, end: u64) -> u64 {
        if taker.suspended != self.suspended {
            (self.suspended, self.resumed) = (taker.suspended, [end, self.resumed[0]]);
        }
        match taker.since >= self.resumed[1] {
            true => taker.suspended,
            false => taker.since,
        }
    }

    pub fn bytes(&self) -> usize {
        // A table has room to spare.
        2 * size_of::<Self>()
            + (self.timeline.capacity() + self.child_pieces) * size_of::<Piece>()
            + self.waits.capacity() * size_of::<Wait>()
            + self.children.capacity() * size_of::<Child>()
    }

    /// Decides on all that it holds, and sums its timeline if that has over `most_pieces`. Returns
    /// how many pieces that took.
    pub fn resolve(&mut self, most_pieces: usize, settled: &mut Ledger) -> usize {
        let taken = take(&mut self.child_pieces);
        let (waits, children) = (take(&mut self.waits), take(&mut self.children));
        settle(settled, joins::resolve(waits, children, &mut self.timeline));
        self.timeline.retain(|piece| piece.stack != NO_STACK);
        let made = self.timeline.len();
        if made > most_pieces {
            compact(&mut self.timeline);
        }
        made.max(taken)
    }
}

pub fn add(ledger: &mut Ledger, stack: u32, time: OffTime) {
    let sum = ledger.entry(stack).or_default();
    *sum = sum.zip(time, u64::saturating_add);
}

pub fn settle(ledger: &mut Ledger, pieces: Vec<Piece>) {
    for piece in pieces {
        add(ledger, piece.stack, piece.time);
    }
}
