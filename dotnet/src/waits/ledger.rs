//! Numbers stacks, and sums the time whose stack is final.

use std::ops::Range;

use awaitscope_stitch::{Cause, Context, LogicalStack, Loss, Step};
use rustc_hash::FxHashMap;

use super::loans::Loans;
use super::{LoanId, Piece, Timeline};
use crate::allowance;
use crate::async_profiler::Frame;
use crate::heap::AsyncMethod;

/// About 100 MB. Past this, new stacks lack their root end.
const MAX_PATHS: usize = 2 << 20;
const BYTES_PER_PATH: usize = 48;
const BYTES_PER_SITE: usize = 160;
const MAX_DEPTH: u16 = 1024;
/// A shorter poll starves nobody.
const LONG_POLL: u64 = 1_000_000;

/// A place in an async method.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    /// From an event or a record.
    Code(Frame),
    /// From the heap.
    Method(AsyncMethod),
}

/// What a task did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// It was suspended.
    Waiting(Cause),
    /// It was ready, and had no thread.
    Runnable,
    /// It ran, from one await to the next.
    Poll,
}

/// One long poll, or the sum of a stack's waits of one kind.
#[derive(Clone, Debug)]
pub struct Interval {
    /// Where.
    pub stack: LogicalStack<Site>,
    /// What.
    pub kind: Kind,
    /// How long.
    pub nanoseconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(u32);

/// The leaf end of a stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path {
    /// One more than the index of its outermost link.
    link: u32,
    depth: u16,
    /// A caller is unknown, so those beyond it must not be shown.
    is_cut: bool,
}

impl Path {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn cut(self) -> Self {
        Self {
            is_cut: true,
            ..self
        }
    }
}

#[derive(Debug)]
pub struct Ledger {
    /// Only time inside it counts.
    pub window: Range<u64>,
    pub loans: Loans,
    sites: Vec<Step<Site>>,
    site_ids: FxHashMap<Step<Site>, SiteId>,
    links: Vec<(SiteId, u32)>,
    link_ids: FxHashMap<(SiteId, u32), u32>,
    sums: FxHashMap<(Path, Kind), u64>,
    polls: Vec<(Path, u64)>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            window: 0..u64::MAX,
            loans: Loans::default(),
            sites: Vec::new(),
            site_ids: FxHashMap::default(),
            links: Vec::new(),
            link_ids: FxHashMap::default(),
            sums: FxHashMap::default(),
            polls: Vec::new(),
        }
    }
}

impl Ledger {
    pub fn bytes(&self) -> usize {
        (self.links.len() + self.sums.len() + self.polls.len()) * BYTES_PER_PATH
            + self.sites.len() * BYTES_PER_SITE
    }

    pub fn count_from(&mut self, time: u64) {
        self.window.start = time.max(self.window.start);
    }

    pub fn count_until(&mut self, time: u64) {
        self.window.end = time.min(self.window.end);
    }

    pub fn site(&mut self, site: Site) -> SiteId {
        self.step(Step::Waiting(site))
    }

    pub fn step(&mut self, step: Step<Site>) -> SiteId {
        *self.site_ids.entry(step).or_insert_with_key(|step| {
            self.sites.push(step.clone());
            SiteId(self.sites.len() as u32 - 1)
        })
    }

    /// `path` under `caller`, which is `None` if it has no name.
    pub fn under(&mut self, caller: Option<SiteId>, path: Path) -> Path {
        let Some(caller) = caller.filter(|_| !path.is_cut && path.depth < MAX_DEPTH) else {
            return path.cut();
        };
        let key = (caller, path.link);
        if self.links.len() >= allowance::items(MAX_PATHS, BYTES_PER_PATH)
            && !self.link_ids.contains_key(&key)
        {
            return path.cut();
        }
        let link = *self.link_ids.entry(key).or_insert_with(|| {
            self.links.push(key);
            self.links.len() as u32
        });
        Path {
            link,
            depth: path.depth + 1,
            is_cut: false,
        }
    }

    /// The part of `time` that counts.
    pub fn piece(&self, time: Range<u64>, kind: Kind) -> Option<Piece> {
        let time = time.start.max(self.window.start)..time.end.min(self.window.end);
        let nanoseconds = time.end.checked_sub(time.start).filter(|&it| it > 0)?;
        let path = Path::default();
        Some(Piece {
            time,
            nanoseconds,
            kind,
            path,
            site: None,
            loan: None,
        })
    }

    /// A run that took `own` of its `time` for itself, if that is long.
    pub fn poll(&self, time: Range<u64>, own: u64) -> Option<Piece> {
        let piece = self.piece(time, Kind::Poll)?;
        let nanoseconds = piece.nanoseconds.min(own);
        (nanoseconds >= LONG_POLL).then_some(Piece {
            nanoseconds,
            ..piece
        })
    }

    /// Takes pieces that nobody awaits. A timer or a promise on its own keeps no method waiting.
    pub fn enter(&mut self, pieces: impl IntoIterator<Item = Piece>) {
        let mut redeemed = Vec::new();
        for piece in pieces {
            self.enter_one(piece, &mut redeemed);
            while let Some(piece) = redeemed.pop() {
                self.enter_one(piece, &mut redeemed);
            }
        }
    }

    fn enter_one(&mut self, piece: Piece, redeemed: &mut Vec<Piece>) {
        if let Some(loan) = piece.loan {
            let pieces = self.loans.redeem(loan, &piece).into_iter();
            return redeemed.extend(pieces.rev().map(|it| self.in_place_of(&piece, it)));
        }
        match piece.kind {
            Kind::Waiting(_) | Kind::Poll if piece.path.is_empty() => {}
            Kind::Poll => self.polls.push((piece.path, piece.nanoseconds)),
            kind => {
                let sum = self.sums.entry((piece.path, kind)).or_default();
                *sum = sum.saturating_add(piece.nanoseconds);
            }
        }
    }

    /// `piece` with the callers and the share of its stand-in.
    fn in_place_of(&mut self, stand_in: &Piece, mut piece: Piece) -> Piece {
        let callers = Vec::from_iter(self.sites_of(stand_in.path));
        for caller in callers.into_iter().rev() {
            piece.path = self.under(Some(caller), piece.path);
        }
        piece.path.is_cut |= stand_in.path.is_cut;
        if piece.kind != Kind::Poll {
            let Range { start, end } = stand_in.time;
            let share = stand_in.nanoseconds as f64 / (end - start) as f64;
            piece.nanoseconds = (piece.nanoseconds as f64 * share).round() as u64;
        }
        piece
    }

    /// `timeline` is what the loan was of.
    pub fn repay(&mut self, loan: LoanId, timeline: Timeline) {
        let stand_ins = self.loans.repay(loan, timeline);
        self.enter(stand_ins);
    }

    /// No task is left that could repay one.
    pub fn close_loans(&mut self) {
        while self.loans.len() > 0 {
            let left = self.loans.close_all();
            self.enter(left);
        }
    }

    /// All that was entered since the last call.
    pub fn take(&mut self) -> Vec<Interval> {
        let polls = self
            .polls
            .drain(..)
            .map(|(path, time)| ((path, Kind::Poll), time));
        let all = Vec::from_iter(self.sums.drain().chain(polls));
        let interval = |((path, kind), nanoseconds)| Interval {
            stack: self.stack(path),
            kind,
            nanoseconds,
        };
        all.into_iter().map(interval).collect()
    }

    /// Outermost first.
    fn sites_of(&self, path: Path) -> impl Iterator<Item = SiteId> {
        let link = |number: u32| Some(self.links[number.checked_sub(1)? as usize]);
        std::iter::successors(link(path.link), move |&(_, inner)| link(inner)).map(|(site, _)| site)
    }

    fn stack(&self, path: Path) -> LogicalStack<Site> {
        let step = |site: SiteId| self.sites[site.0 as usize].clone();
        let steps = Vec::from_iter(self.sites_of(path).map(step));
        let is_lost = path.is_cut && steps.is_empty();
        LogicalStack {
            context: match is_lost {
                true => Context::Lost(Loss::NoRecords),
                false => Context::Joined { partial: false },
            },
            truncated: path.is_cut && !is_lost,
            steps,
        }
    }
}
