//! Divides a wait among the tasks that it was for, moment by moment.

use std::ops::Range;

use awaitscope_protocol::OffTime;
use rustc_hash::FxHashMap;

/// A piece whose share changes more often than this gets the mean of it.
const MOST_SPLITS: usize = 8;

/// Time under one stack, spread evenly over a span.
#[derive(Clone, Debug)]
pub struct Piece {
    pub stack: u32,
    pub span: Range<u64>,
    pub time: OffTime,
}

impl Piece {
    /// The part of each moment that it has.
    pub fn density(&self) -> f64 {
        let time = self.time.waiting.saturating_add(self.time.runnable);
        (time as f64 / length(&self.span).max(1.0)).min(1.0)
    }

    fn part(&self, span: Range<u64>, share: f64) -> Self {
        let share = share * length(&span) / length(&self.span);
        let (stack, time) = (self.stack, scaled(self.time, share));
        Self { stack, span, time }
    }
}

fn length(span: &Range<u64>) -> f64 {
    span.end.saturating_sub(span.start) as f64
}

pub fn scaled(time: OffTime, share: f64) -> OffTime {
    time.zip(time, |part, _| (part as f64 * share).round() as u64)
}

/// Leaves one piece for each stack.
pub fn compact(pieces: &mut Vec<Piece>) {
    let mut sums = FxHashMap::<u32, Piece>::default();
    for piece in pieces.drain(..) {
        let add = |sum: &mut Piece| {
            sum.span = sum.span.start.min(piece.span.start)..sum.span.end.max(piece.span.end);
            sum.time = sum.time.zip(piece.time, u64::saturating_add);
        };
        sums.entry(piece.stack).and_modify(add).or_insert(piece);
    }
    *pieces = sums.into_values().collect();
}

/// What counts of each moment.
pub struct Division {
    /// For each task, as a part of the wait.
    pub awaited: Shares,
    /// For the wait itself, as a branch beside the tasks.
    pub beside: Shares,
    /// 1 where there is no wait or no task, and both count for themselves.
    pub unawaited: Shares,
}

impl Division {
    /// Among the tasks that live during `lives`. A wait that is marked `true` is a branch beside
    /// them; any other is for them alone.
    pub fn of<'a>(
        waits: impl Iterator<Item = (&'a Piece, bool)>,
        lives: impl Iterator<Item = Range<u64>>,
    ) -> Self {
        let waits =
            waits.map(|(it, beside)| (it.span.clone(), [1, beside.into(), 0], it.density()));
        let spans = waits.chain(lives.map(|life| (life, [0, 0, 1], 0.0)));
        let mut edges = vec![(0, [0; 3], 0.0)];
        for (span, counts, density) in spans.filter(|it| !it.0.is_empty()) {
            edges.push((span.start, counts, density));
            edges.push((span.end, counts.map(|it: i32| -it), -density));
        }
        edges.sort_unstable_by_key(|edge| edge.0);

        let [mut awaited, mut beside, mut unawaited] = <[Shares; 3]>::default();
        let (mut counts, mut whole) = ([0; 3], 0.0);
        for edges in edges.chunk_by(|one, other| one.0 == other.0) {
            for (_, steps, density) in edges {
                counts = std::array::from_fn(|at| counts[at] + steps[at]);
                whole += density;
            }
            let ([waiting, own, living], time) = (counts, edges[0].0);
            let (is_shared, own) = (waiting > 0 && living > 0, own.min(1));
            let each = if is_shared {
                1.0 / f64::from(living + own)
            } else {
                0.0
            };
            awaited.push(time, whole * each);
            beside.push(time, f64::from(own) * each);
            unawaited.push(time, f64::from(!is_shared));
        }
        Self {
            awaited,
            beside,
            unawaited,
        }
    }
}

/// A share that changes in steps.
#[derive(Default)]
pub struct Shares(Vec<Step>);

struct Step {
    from: u64,
    share: f64,
    /// The integral of the share from the first step to this one.
    sum: f64,
}

impl Shares {
    fn push(&mut self, from: u64, share: f64) {
        let sum = self.0.last().map_or(0.0, |last| last.sum_at(from));
        if self.0.last().is_none_or(|last| last.share != share) {
            self.0.push(Step { from, share, sum });
        }
    }

    /// Adds what is left of `piece` to `out`.
    pub fn scale(&self, piece: &Piece, out: &mut Vec<Piece>) {
        let Range { start, end } = piece.span;
        if start >= end {
            return;
        }
        let first = self.0.partition_point(|step| step.from <= start);
        let inside = &self.0[first..self.0.partition_point(|step| step.from < end)];
        let (mut from, mut share) = (start, self.0[..first].last().map_or(0.0, |it| it.share));
        let mut keep = |span, share| {
            out.extend(Some(piece.part(span, share)).filter(|it| !it.time.is_zero()));
        };
        if let [head, .., tail] = inside
            && inside.len() > MOST_SPLITS
        {
            let sum = share * length(&(start..head.from)) + tail.sum_at(end) - head.sum;
            return keep(start..end, sum / length(&piece.span));
        }
        for step in inside {
            keep(from..step.from, share);
            (from, share) = (step.from, step.share);
        }
        keep(from..end, share);
    }
}

impl Step {
    fn sum_at(&self, time: u64) -> f64 {
        self.sum + self.share * length(&(self.from..time))
    }
}
