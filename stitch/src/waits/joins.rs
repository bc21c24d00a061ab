//! Finds the waits of a task that were for tasks that it had spawned, and puts theirs in their place.
//!
//! No runtime says who awaits whom. The evidence is the type that a function awaits, and that the
//! end of a child has woken its spawner. All children that end while a function keeps waiting so
//! are taken for the branches of that wait: one wake-up can stand for many.

use std::ops::{Range, RangeInclusive};

use awaitscope_protocol::TaskId;

use super::share::{Division, Piece};
use crate::{Cause, SeededMap, SeededSet};

/// The stack of a wait that is known only as one for children.
pub const NO_STACK: u32 = u32::MAX;
/// How many joins are tried for a child that its own spawning function does not await.
const MOST_TRIES: usize = 16;
/// From the end of a task to the wake-up of the one that awaits it.
const LONGEST_WAKE: u64 = 2_000_000;

/// A wait of the task itself.
pub struct Wait {
    pub piece: Piece,
    /// The function that had it, or none for the task as a whole.
    pub branch: TaskId,
    /// When the task had last suspended, which the waits that one wake-up has ended share.
    pub suspended: u64,
    pub cause: Cause,
    /// The end of a child was that wake-up.
    pub by_child: bool,
}

/// A task that has ended.
pub struct Child {
    /// The function that spawned it, or none for the task as a whole.
    pub branch: TaskId,
    pub life: Range<u64>,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Other,
    Children,
    /// For something else and for children, as in a `select!` of a timer and a handle.
    Both,
}

/// Waits of one function for children, with no other wait between them.
struct Join {
    branch: TaskId,
    /// Up to the task's next suspension, since a poll also finds those that end while it runs.
    reach: Range<u64>,
    waits: Vec<(Piece, Purpose)>,
    children: Vec<Child>,
    /// That of its last wait, until a child is found to have caused it.
    wake: Option<RangeInclusive<u64>>,
}

impl Wait {
    /// The times at which a child can have ended whose end was the wake-up.
    fn wake(&self) -> RangeInclusive<u64> {
        let Piece { span, time, .. } = &self.piece;
        let runnable = (time.runnable as f64 / self.piece.density()) as u64;
        let woken = span.end.saturating_sub(runnable);
        match self.by_child {
            true => span.start..=span.end,
            false => woken.saturating_sub(LONGEST_WAKE)..=span.end,
        }
    }
}

/// Whether a function's last wait for a task was ended by something else, such as a timeout.
pub fn has_given_up(waits: &[Wait], children: &[Child]) -> bool {
    let for_tasks =
        (waits.iter()).filter(|it| it.cause == Cause::Task && it.piece.time.waiting > 0);
    let last = SeededMap::from_iter(for_tasks.map(|wait| (wait.branch, wait.wake())));
    let mut ends = Vec::from_iter(children.iter().map(|it| (it.branch.0, it.life.end)));
    ends.sort_unstable();
    last.iter().any(|(branch, wake)| {
        let next = ends.get(ends.partition_point(|&end| end < (branch.0, *wake.start())));
        next.is_none_or(|&end| end > (branch.0, *wake.end()))
    })
}

/// Adds the task's time to `timeline`. Returns that of its children while it did not await them.
pub fn resolve(
    mut waits: Vec<Wait>,
    children: Vec<Child>,
    timeline: &mut Vec<Piece>,
) -> Vec<Piece> {
    if children.is_empty() {
        timeline.extend(waits.into_iter().map(|wait| wait.piece));
        return Vec::new();
    }
    waits.sort_by_key(|wait| (wait.branch.0, wait.piece.span.end));
    let purposes = purposes(&waits, &children);
    let mut joins = joins(waits, purposes, timeline);
    let others = assign(children, &mut joins);
    let mut unawaited = Vec::from_iter(others.into_iter().flat_map(|child| child.pieces));
    for join in joins {
        let waits = (join.waits.iter()).map(|(piece, purpose)| (piece, *purpose == Purpose::Both));
        let division = Division::of(waits, join.children.iter().map(|it| it.life.clone()));
        for piece in join.children.iter().flat_map(|child| &child.pieces) {
            division.awaited.scale(piece, timeline);
            division.unawaited.scale(piece, &mut unawaited);
        }
        for (piece, _) in &join.waits {
            division.unawaited.scale(piece, timeline);
            division.beside.scale(piece, timeline);
        }
    }
    unawaited
}

fn purposes(waits: &[Wait], children: &[Child]) -> Vec<Purpose> {
    let spawners = SeededSet::from_iter(children.iter().map(|child| child.branch));
    let is_certain = |wait: &Wait| match wait.cause {
        Cause::Task => true,
        Cause::Unknown => wait.by_child && spawners.contains(&wait.branch),
        _ => false,
    };
    let certain = waits.iter().filter(|wait| is_certain(wait));
    let explained = SeededSet::from_iter(certain.map(|wait| wait.suspended));
    let mut purposes = Vec::from_iter(waits.iter().map(|wait| match wait.cause {
        _ if is_certain(wait) => Purpose::Children,
        _ if !wait.by_child || explained.contains(&wait.suspended) => Purpose::Other,
        Cause::Unknown => Purpose::Children,
        _ => Purpose::Both,
    }));
    // Another branch's wake-up cuts a wait in two, and tells nothing of the first part.
    for at in (1..waits.len()).rev() {
        let (before, after) = (&waits[at - 1], &waits[at]);
        let is_same = before.branch == after.branch && before.piece.stack == after.piece.stack;
        if is_same && before.piece.density() < 0.9 && purposes[at - 1] == Purpose::Other {
            purposes[at - 1] = purposes[at];
        }
    }
    purposes
}

/// By function, and then by time. The other waits go to `timeline`.
fn joins(waits: Vec<Wait>, purposes: Vec<Purpose>, timeline: &mut Vec<Piece>) -> Vec<Join> {
    let real = waits.iter().filter(|wait| wait.piece.time.waiting > 0);
    let mut suspensions = Vec::from_iter(real.map(|wait| wait.suspended));
    suspensions.sort_unstable();
    let (mut joins, mut is_open) = (Vec::<Join>::new(), false);
    for (wait, purpose) in waits.into_iter().zip(purposes) {
        let wake = (wait.piece.time.waiting > 0).then(|| wait.wake());
        let Wait { piece, branch, .. } = wait;
        let next = suspensions.get(suspensions.partition_point(|&it| it < piece.span.end));
        let reach = piece.span.start..next.map_or(u64::MAX, |next| next.saturating_add(1));
        let open = joins.last_mut().filter(|it| is_open && it.branch == branch);
        is_open = purpose != Purpose::Other || open.is_some() && piece.time.waiting == 0;
        match open {
            _ if !is_open => timeline.push(piece),
            Some(join) => {
                join.reach.end = reach.end;
                join.wake = wake.or(join.wake.take());
                join.waits.push((piece, purpose));
            }
            None => joins.push(Join {
                branch,
                reach,
                waits: vec![(piece, purpose)],
                children: Vec::new(),
                wake,
            }),
        }
    }
    joins
}

/// Gives each child to a join of the function that spawned it, or else to one that has no such.
fn assign(children: Vec<Child>, joins: &mut [Join]) -> Vec<Child> {
    let strays = give_own(children, joins, |join, child| {
        join.reach.contains(&child.life.end)
    });
    let mut vacant = Vec::from_iter(joins.iter_mut().filter(|join| join.children.is_empty()));
    vacant.sort_by_key(|join| join.reach.start);
    let mut others = Vec::new();
    for child in strays {
        let before = vacant.partition_point(|join| join.reach.start <= child.life.end);
        let mut tried = vacant[..before].iter_mut().rev().take(MOST_TRIES);
        match tried.find(|join| join.reach.contains(&child.life.end)) {
            Some(join) => join.children.push(child),
            None => others.push(child),
        }
    }
    // What a function has stopped waiting for lives on.
    for join in &mut *joins {
        let children = &join.children;
        (join.wake).take_if(|wake| children.iter().any(|child| wake.contains(&child.life.end)));
    }
    give_own(others, joins, |join, child| {
        (join.wake.as_ref()).is_some_and(|wake| child.life.start < *wake.end())
    })
}

/// Offers each child to the last join that its spawning function began before the child's end.
fn give_own(
    children: Vec<Child>,
    joins: &mut [Join],
    takes: impl Fn(&Join, &Child) -> bool,
) -> Vec<Child> {
    let mut left = Vec::new();
    for child in children {
        let key = (child.branch.0, child.life.end);
        let before = joins.partition_point(|join| (join.branch.0, join.reach.start) <= key);
        match joins[..before].last_mut() {
            Some(join) if join.branch == child.branch && takes(join, &child) => {
                join.children.push(child)
            }
            _ => left.push(child),
        }
    }
    left
}
