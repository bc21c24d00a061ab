//! Tasks that wait for their children or leave them behind, in slots that are soon taken again.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use awaitscope_protocol::{Callstack, ChainId, OffTime, Record, Stretch, TaskId};
use awaitscope_stitch::{Cause, Waits};

use crate::Dice;

const LANES: usize = 3;
const FAMILIES: usize = 40;
/// Divisible by any number of siblings, so that true shares are whole.
const TICK: u64 = 1200;

/// Each child waits under a stack of its own, which its origin names.
struct Child {
    id: TaskId,
    life: Range<u64>,
    is_awaited: bool,
    /// Its life, less its siblings' part of each moment that their spawner waited for them all.
    share: u64,
}

#[derive(Default)]
struct History {
    /// Each slot's last owner, and when that ended.
    slots: Vec<(TaskId, u64)>,
    children: Vec<Child>,
    records: Vec<(u64, Record<'static>)>,
}

impl History {
    fn new(dice: &mut Dice) -> Self {
        let (mut history, mut now) = (Self::default(), TICK);
        for _ in 0..FAMILIES {
            now += TICK * dice.below(6) as u64;
            history.add_family(now, dice);
        }
        history.records.sort_by_key(|(time, _)| *time);
        history
    }

    /// In the lowest free slot.
    fn start(&mut self, life: &Range<u64>) -> TaskId {
        let free = self.slots.iter().position(|&(_, end)| end < life.start);
        let index = free.unwrap_or_else(|| {
            self.slots.push((TaskId(self.slots.len() as u64), 0));
            self.slots.len() - 1
        });
        self.slots[index] = (self.slots[index].0.next(), life.end);
        self.slots[index].0
    }

    /// A task spawns some children. It awaits them all, or ends at once.
    fn add_family(&mut self, start: u64, dice: &mut Dice) {
        let ends =
            Vec::from_iter((0..=dice.below(4)).map(|_| start + TICK * (1 + dice.below(12) as u64)));
        let (last, is_awaited) = (*ends.iter().max().unwrap(), dice.once_in(2));
        let life = start..if is_awaited { last + 1 } else { start + 1 };
        let spawner = self.start(&life);
        for &end in &ends {
            let living = |tick| {
                ends.iter()
                    .filter(|&&end| end > tick && is_awaited)
                    .count()
                    .max(1)
            };
            let ticks = (start..end).step_by(TICK as usize);
            let share = ticks.map(|tick| TICK / living(tick) as u64).sum();
            let (id, origin) = (
                self.start(&(start..end)),
                ChainId(self.children.len() as u32),
            );
            let stretch = Stretch {
                task: id,
                end,
                origin,
                cut: false,
                callstack: Callstack::EMPTY,
            };
            self.records.push((
                end,
                Record::Waited(stretch, OffTime::between(start, 0, end)),
            ));
            self.end(id, spawner, start..end);
            self.children.push(Child {
                id,
                life: start..end,
                is_awaited,
                share,
            });
        }
        if is_awaited {
            let record = Record::AwaitedChild {
                task: spawner,
                from: start,
                to: last,
            };
            self.records.push((last, record));
        }
        self.end(spawner, TaskId::NONE, life);
    }

    fn end(&mut self, task: TaskId, spawner: TaskId, life: Range<u64>) {
        let (from, to, branch) = (life.start, life.end, TaskId::NONE);
        self.records.push((
            to,
            Record::Ended {
                task,
                spawner,
                branch,
                from,
                to,
            },
        ));
    }

    /// The time under each child's stack. A task's records go to any lane, and lanes are read in
    /// any order. Once in `faults` a record is lost, or is not waited for.
    fn counted(&self, faults: usize, dice: &mut Dice) -> BTreeMap<usize, u64> {
        let mut lanes: [VecDeque<_>; LANES] = Default::default();
        let mut lane = 0;
        for (time, record) in &self.records {
            // A task ends on the thread that has resumed it.
            if !matches!(record, Record::Ended { .. }) {
                lane = dice.below(LANES);
            }
            lanes[lane].extend((!dice.once_in(faults)).then_some((*time, record)));
        }
        let mut waits = Waits::new(0);
        while let Some(oldest) = lanes.iter().filter_map(|lane| Some(lane.front()?.0)).min() {
            let ahead = if dice.once_in(faults) { 20 * TICK } else { 0 };
            waits.advance(oldest - 1 + ahead, |_| Cause::Unknown);
            let lane = &mut lanes[dice.below(LANES)];
            let count = dice.below(lane.len().min(12) + 1);
            lane.drain(..count)
                .for_each(|(_, record)| waits.apply(record));
        }
        waits.finish(u64::MAX / 2, Vec::new(), |_| Cause::Unknown);
        let sums = waits.take_waits();
        sums.map(|(stack, time)| (stack.origin.0 as usize, time.waiting))
            .collect()
    }
}

#[test]
fn in_any_order_of_lanes_each_wait_has_its_true_share() {
    for (run, mut dice) in Dice::for_runs(200) {
        let history = History::new(&mut dice);
        assert!(history.slots.len() < FAMILIES, "slots are taken again");
        let truth = BTreeMap::from_iter(history.children.iter().map(|it| it.share).enumerate());
        assert_eq!(history.counted(0, &mut dice), truth, "run {run}");
    }
}

#[test]
fn under_loss_and_delay_no_wait_grows_or_is_shared_with_strangers() {
    for (run, mut dice) in Dice::for_runs(400) {
        let history = History::new(&mut dice);
        let counted = history.counted(10, &mut dice);
        assert!(counted.len() > history.children.len() * 2 / 3);
        for (index, time) in counted {
            let Child {
                id,
                life,
                is_awaited,
                share,
            } = &history.children[index];
            // A sibling that is lost leaves it more, up to all of its own time.
            let possible = *share..=life.end - life.start;
            assert!(
                possible.contains(&time),
                "run {run}: {id:?}, awaited: {is_awaited}, has {time} of {possible:?}"
            );
        }
    }
}
