//! What a task and those that it awaited did, and when.

use std::ops::Range;

use super::{Kind, LoanId, Path, SiteId};

/// A task with more pieces than this sums those of one stack, and so forgets when each was.
const MOST_EXACT_PIECES: usize = 512;
/// A piece whose share changes more often than this gets the mean of it.
const MOST_SPLITS: usize = 8;

#[derive(Clone, Debug)]
pub struct Piece {
    pub time: Range<u64>,
    /// Less than its time if it is shared with other branches, or is a sum.
    pub nanoseconds: u64,
    pub kind: Kind,
    pub path: Path,
    /// Where the task that holds it was. That is not in `path` yet: the name may come later.
    pub site: Option<SiteId>,
    /// It stands for the pieces of a task that had not ended.
    pub loan: Option<LoanId>,
}

#[derive(Debug, Default)]
pub struct Pieces {
    pieces: Vec<Piece>,
    after_last_merge: usize,
}

impl Pieces {
    pub fn extend(&mut self, more: impl IntoIterator<Item = Piece>) {
        self.pieces.extend(more);
        if self.pieces.len() > MOST_EXACT_PIECES + 2 * self.after_last_merge {
            self.merge();
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.pieces)
    }

    pub fn take(&mut self) -> Vec<Piece> {
        std::mem::take(self).pieces
    }

    fn merge(&mut self) {
        let key = |piece: &Piece| (piece.path, piece.site, piece.kind, piece.loan);
        self.pieces.sort_unstable_by_key(key);
        self.pieces.dedup_by(|other, kept| {
            let is_same = key(other) == key(kept);
            if is_same && kept.kind != Kind::Poll {
                kept.time =
                    kept.time.start.min(other.time.start)..kept.time.end.max(other.time.end);
                kept.nanoseconds = kept.nanoseconds.saturating_add(other.nanoseconds);
            } else if is_same && other.nanoseconds > kept.nanoseconds {
                std::mem::swap(other, kept);
            }
            is_same
        });
        self.after_last_merge = self.pieces.len();
    }
}

#[derive(Clone, Debug)]
pub struct Timeline {
    /// What the pieces leave of it, the task ran.
    pub life: Range<u64>,
    pub pieces: Vec<Piece>,
}

impl Timeline {
    /// Takes out what lies before `time`.
    pub fn split_off_before(&mut self, time: u64) -> Vec<Piece> {
        if time <= self.life.start {
            return Vec::new();
        }
        self.life.start = time.min(self.life.end);
        let is_before =
            |it: &mut Piece| it.time.end <= time || it.kind == Kind::Poll && it.time.start < time;
        let mut before = Vec::from_iter(self.pieces.extract_if(.., is_before));
        for piece in self.pieces.iter_mut().filter(|it| it.time.start < time) {
            let Range { start, end } = piece.time;
            let part =
                u128::from(piece.nanoseconds) * u128::from(time - start) / u128::from(end - start);
            let nanoseconds = part as u64;
            before.push(Piece {
                time: start..time,
                nanoseconds,
                ..piece.clone()
            });
            piece.time.start = time;
            piece.nanoseconds -= nanoseconds;
        }
        before
    }
}

/// The pieces of `branches`, each divided by the number of branches that were pending in its time,
/// and the parts of `wait` in which none was.
pub fn share(wait: Range<u64>, branches: Vec<Timeline>) -> (Vec<Piece>, Vec<Range<u64>>) {
    let lives = branches
        .iter()
        .map(|it| &it.life)
        .filter(|it| !it.is_empty());
    let mut edges = Vec::from_iter(lives.flat_map(|life| [(life.start, 1), (life.end, -1)]));
    edges.sort_unstable();

    // At each edge: what a branch that had always been there would have lost, and its rate from there.
    let mut losses: Vec<(u64, f64, f64)> = Vec::with_capacity(edges.len());
    let (mut gaps, mut pending, mut idle_since) = (Vec::new(), 0_i64, wait.start);
    for (time, change) in edges {
        if pending == 0 {
            gaps.push(idle_since..time.min(wait.end));
        }
        pending += change;
        idle_since = time.max(wait.start);
        let lost = losses.last().map_or(0.0, |&(since, lost, rate)| {
            lost + rate * (time - since) as f64
        });
        losses.push((time, lost, 1.0 - 1.0 / pending.max(1) as f64));
    }
    gaps.push(idle_since..wait.end);
    gaps.retain(|gap| !gap.is_empty());

    let lost_by = |time: u64| {
        let last = losses[..losses.partition_point(|edge| edge.0 <= time)].last();
        last.map_or(0.0, |&(since, lost, rate)| {
            lost + rate * (time - since) as f64
        })
    };
    let is_shared = branches.len() > 1;
    let mut pieces = Vec::new();
    for piece in branches.into_iter().flat_map(|it| it.pieces) {
        if !is_shared || piece.kind == Kind::Poll {
            pieces.push(piece);
            continue;
        }
        // A caller's own share may change at other times, so each part keeps its time.
        let Range { start, end } = piece.time;
        let later = &losses[losses.partition_point(|edge| edge.0 <= start)..];
        let inside = &later[..later.partition_point(|edge| edge.0 < end)];
        let splits = if inside.len() > MOST_SPLITS {
            &[]
        } else {
            inside
        };
        let (density, mut from) = (piece.nanoseconds as f64 / (end - start) as f64, start);
        for to in splits.iter().map(|edge| edge.0).chain([end]) {
            let kept = (to - from) as f64 - (lost_by(to) - lost_by(from));
            pieces.extend((from < to).then(|| Piece {
                time: from..to,
                nanoseconds: (density * kept).round() as u64,
                ..piece.clone()
            }));
            from = to;
        }
    }
    (pieces, gaps)
}
