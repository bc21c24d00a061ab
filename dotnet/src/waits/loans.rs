//! The part of a task's timeline that a waiter has had before the task ended, as from a loser of
//! `WhenAny`. What the task awaited then may show only at its end, so one piece stands in till then.

use rustc_hash::FxHashMap;

use super::{Piece, Timeline};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoanId(u64);

#[derive(Debug, Default)]
struct Loan {
    /// The stand-in, or parts of it, whose stacks are final.
    stand_ins: Vec<Piece>,
    /// What the task did, once that is known.
    timeline: Option<Timeline>,
}

#[derive(Debug, Default)]
pub struct Loans {
    open: FxHashMap<LoanId, Loan>,
    count: u64,
}

impl Loans {
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn open(&mut self) -> LoanId {
        self.count += 1;
        self.open.insert(LoanId(self.count), Loan::default());
        LoanId(self.count)
    }

    /// Returns the stand-ins that have waited for it.
    pub fn repay(&mut self, id: LoanId, timeline: Timeline) -> Vec<Piece> {
        let loan = self.open.entry(id).or_default();
        loan.timeline = Some(timeline);
        std::mem::take(&mut loan.stand_ins)
    }

    /// The pieces that it stands for, or none yet. The parts of a stand-in come in order of time.
    pub fn redeem(&mut self, id: LoanId, stand_in: &Piece) -> Vec<Piece> {
        let loan = self.open.entry(id).or_default();
        let Some(timeline) = &mut loan.timeline else {
            loan.stand_ins.push(stand_in.clone());
            return Vec::new();
        };
        let pieces = timeline.split_off_before(stand_in.time.end);
        if stand_in.time.end >= timeline.life.end {
            self.open.remove(&id);
        }
        pieces
    }

    /// Gives up. Returns the stand-ins of which no more is known, and the pieces that none has taken.
    pub fn close_all(&mut self) -> Vec<Piece> {
        let mut left = Vec::new();
        for loan in std::mem::take(&mut self.open).into_values() {
            left.extend(
                loan.stand_ins
                    .into_iter()
                    .map(|it| Piece { loan: None, ..it }),
            );
            left.extend(loan.timeline.into_iter().flat_map(|it| it.pieces));
        }
        left
    }
}
