use awaitscope_protocol::tasks::{Slot, state};
use awaitscope_protocol::{Callstack, ChainId};

use super::*;

const PARENT: u64 = 1;

/// A task's origin is its number.
fn waited(task: u64, from: u64, end: u64) -> Record<'static> {
    let stretch = Stretch {
        task: TaskId(task),
        end,
        origin: ChainId(task as u32),
        cut: false,
        callstack: Callstack::new(&[]),
    };
    Record::Waited(stretch, OffTime::between(from, 0, end))
}

/// A task that waits for all of its life.
fn child(task: u64, spawner: u64, from: u64, to: u64) -> [Record<'static>; 2] {
    [waited(task, from, to), ended(task, spawner, from, to)]
}

fn ended(task: u64, spawner: u64, from: u64, to: u64) -> Record<'static> {
    let (task, spawner) = (TaskId(task), TaskId(spawner));
    Record::Ended {
        task,
        spawner,
        branch: TaskId::NONE,
        from,
        to,
    }
}

fn awaited(task: u64, from: u64, to: u64) -> Record<'static> {
    let task = TaskId(task);
    Record::AwaitedChild { task, from, to }
}

fn sums(parts: &[&[Record<'_>]]) -> Vec<(u32, u64)> {
    let mut waits = Waits::new(0);
    parts.concat().iter().for_each(|record| waits.apply(record));
    waits.finish(1000, Vec::new(), |_| Cause::Unknown);
    let sums = waits
        .take_waits()
        .map(|(stack, time)| (stack.origin.0, time.waiting));
    let mut sums = Vec::from_iter(sums);
    sums.sort_unstable();
    sums
}

#[test]
fn awaited_tasks_share_each_moment_of_their_spawners_wait() {
    let joins = [awaited(PARENT, 0, 100), awaited(PARENT, 100, 300)];
    let (short, long) = (child(2, PARENT, 0, 100), child(3, PARENT, 0, 300));
    assert_eq!(sums(&[&short, &long, &joins]), [(2, 50), (3, 250)]);
}

#[test]
fn until_they_are_awaited_their_time_is_their_own() {
    let parent = [waited(PARENT, 0, 100), awaited(PARENT, 100, 300)];
    let both = [2, 3].map(|task| child(task, PARENT, 0, 300));
    let sums = sums(&[&both[0], &both[1], &parent]);
    assert_eq!(sums, [(1, 100), (2, 200), (3, 200)]);
}

#[test]
fn a_task_that_ended_before_the_wait_is_no_branch_of_it() {
    let (early, late) = (child(2, PARENT, 0, 50), child(3, PARENT, 0, 300));
    let sums = sums(&[&early, &late, &[awaited(PARENT, 100, 300)]]);
    assert_eq!(sums, [(2, 50), (3, 300)]);
}

#[test]
fn each_wait_of_a_child_has_the_share_of_its_own_moments() {
    let mut late = waited(2, 100, 300);
    if let Record::Waited(stretch, _) = &mut late {
        stretch.origin = ChainId(9);
    }
    let long = [waited(2, 0, 100), late, ended(2, PARENT, 0, 300)];
    let sums = sums(&[&long, &child(3, PARENT, 0, 100), &[awaited(PARENT, 0, 300)]]);
    assert_eq!(sums, [(2, 50), (3, 50), (9, 200)]);
}

#[test]
fn time_before_an_await_is_not_shared_further_up() {
    let middle = [awaited(2, 200, 400), ended(2, PARENT, 0, 400)];
    let (leaf, beside) = (child(4, 2, 0, 400), child(3, PARENT, 0, 400));
    let sums = sums(&[&leaf, &middle, &beside, &[awaited(PARENT, 0, 400)]]);
    assert_eq!(sums, [(3, 200), (4, 300)]);
}

#[test]
fn holding_is_bounded_and_loses_no_time() {
    let mut waits = Waits::new(0);
    let rounds = 3 * EVENTS_PER_SWEEP as u64;
    for round in 0..rounds {
        // Their spawners have ended long ago.
        let records = child(10 + round, rounds + 10 + round, round * 10, round * 10 + 10);
        for mut record in records {
            if let Record::Waited(stretch, _) = &mut record {
                stretch.origin = ChainId(2);
            }
            waits.apply(&record);
        }
        waits.advance(u64::MAX, |_| Cause::Unknown);
    }
    assert!(waits.tasks.len() < 2 * EVENTS_PER_SWEEP);
    waits.finish(rounds * 10, Vec::new(), |_| Cause::Unknown);
    let all: u64 = waits.take_waits().map(|(_, time)| time.waiting).sum();
    assert_eq!(all, rounds * 10);
}

#[test]
fn shares_of_shares_add_up_to_the_root_in_any_order_of_lanes() {
    let leaves = [4, 5].map(|task| child(task, 2, 0, 400));
    let middle = [awaited(2, 0, 400), ended(2, PARENT, 0, 401)];
    let (beside, root) = (child(3, PARENT, 0, 401), [awaited(PARENT, 0, 402)]);
    let sums = sums(&[&root, &middle, &beside, &leaves[1], &leaves[0]]);
    assert_eq!(sums, [(3, 201), (4, 100), (5, 100)]);
}

fn with_origin(mut record: Record<'_>, origin: u32) -> Record<'_> {
    if let Record::Waited(stretch, _) = &mut record {
        stretch.origin = ChainId(origin);
    }
    record
}

fn total(mut waits: Waits) -> u64 {
    waits.finish(u64::MAX, Vec::new(), |_| Cause::Unknown);
    waits.take_waits().map(|(_, time)| time.waiting).sum()
}

#[test]
fn tasks_that_never_end_are_held_in_bounded_memory_and_lose_no_time() {
    let mut waits = Waits::new(0);
    waits.most_bytes = 1 << 20;
    let tasks = 2 * (EVENTS_PER_SWEEP as u64 + 1);
    for task in 1..=tasks {
        waits.apply(&with_origin(waited(task, 0, 10), 2));
    }
    waits.advance(10, |_| Cause::Unknown);
    assert!(waits.held_bytes() <= waits.most_bytes);
    assert_eq!(total(waits), 10 * tasks);
}

#[test]
fn a_flood_of_waits_from_the_future_is_followed_early_or_counted() {
    let mut waits = Waits::new(0);
    (0..MOST_EVENTS + 5).for_each(|_| waits.apply(&waited(0, 1000, 1001)));
    waits.advance(0, |_| Cause::Unknown);
    assert_eq!((waits.events.len(), waits.overflowed), (MOST_HELD_BACK, 5));
    assert_eq!(total(waits), MOST_EVENTS as u64);
}

#[test]
fn generations_that_hand_on_many_stacks_take_linear_work() {
    const STACKS: u32 = 10_000;
    const GENERATIONS: u64 = 20_000;
    const LONG: u64 = 1 << 40;
    let mut waits = Waits::new(0);
    (0..STACKS).for_each(|origin| waits.apply(&with_origin(waited(1, 0, 1000), origin)));
    for task in 1..=GENERATIONS {
        waits.apply(&awaited(task + 1, 0, LONG + task));
        waits.apply(&ended(task, task + 1, 0, LONG + task));
    }
    waits.advance(u64::MAX, |_| Cause::Unknown);
    assert!(waits.take_work() < 2 * WORK_PER_PIECE * MOST_CREDIT.cast_unsigned());
    assert_eq!(total(waits), 1000 * u64::from(STACKS));
}

#[test]
fn sums_that_are_not_taken_come_first_the_next_time() {
    let mut waits = Waits::new(0);
    let taken = [(); 4].map(|()| {
        (2..5).for_each(|origin| waits.apply(&with_origin(waited(0, 0, 10), origin)));
        waits.advance(10, |_| Cause::Unknown);
        let (stack, time) = waits.take_waits().next().unwrap();
        (stack.origin.0, time.waiting)
    });
    assert_eq!(taken, [(2, 10), (3, 20), (4, 30), (2, 30)]);
}

/// Suspended tasks of origin 2, each at the link 16, in one of so many tables.
struct Chained {
    tasks: u32,
    tables: usize,
}

impl Slots for Chained {
    fn each(&self, mut visit: impl FnMut(&Slot)) {
        for index in 0..self.tasks {
            visit(&Slot {
                id: TaskId::first(index).0.into(),
                state: state::SUSPENDED.into(),
                spot: 16.into(),
                origin: 2.into(),
                ..Slot::default()
            });
        }
    }

    fn holds(&self, _: TaskId, _: impl FnOnce(&Slot) -> bool) -> bool {
        true
    }

    fn tables(&self) -> usize {
        self.tables
    }
}

/// Each task's stack, and the reads that they took.
fn open_stacks(table: Chained, caller: fn(u64) -> u64) -> (Vec<WaitStack>, usize) {
    let mut reads = 0;
    let open = open_tasks(table, [0, 0], |link, words| {
        reads += 1;
        words.copy_from_slice(&[caller(link), link]);
        true
    });
    let leaves = open.into_iter().flat_map(|task| task.leaves);
    (leaves.map(|leaf| leaf.stack).collect(), reads)
}

#[test]
fn a_chain_that_leads_back_into_itself_gives_no_frames() {
    let (tasks, tables) = (1, 1);
    let (stacks, reads) = open_stacks(Chained { tasks, tables }, |link| 32 + link % 80);
    assert_eq!((stacks[0].origin, stacks[0].spots.len()), (ChainId(2), 0));
    assert!(reads < 20);
}

#[test]
fn open_waits_past_their_room_admit_to_have_no_callers() {
    // That leaves room for 1,024 frames.
    let (tasks, tables) = (100, 1 << 13);
    let (stacks, reads) = open_stacks(Chained { tasks, tables }, |link| link + 16);
    let lost = stacks.iter().filter(|it| **it == WaitStack::lost());
    assert_eq!((stacks.len(), lost.count(), reads), (100, 96, 1024));
}
