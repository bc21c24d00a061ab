//! Reads the tasks that live now from a ring's table, which the app changes meanwhile.

use std::sync::atomic::Ordering::Relaxed;

use awaitscope_protocol::tasks::{Slot, state};
use awaitscope_protocol::{ChainId, MAX_RECORD_FRAMES, OffTime, Ring, Spot, TaskId};

use super::WaitStack;
use crate::SeededMap;

/// How far past a task's future tokio keeps the waker of its `JoinHandle`.
const TRAILER_WORDS: usize = 24;
/// Where an `awaitscope_frame` has its task, and an `awaitscope_task` its id.
const TASK_IN_FRAME: u64 = 16;
const ID_IN_TASK: u64 = 24;

/// The frames of all open waits of a process: 128 MiB. The waits past these lose their callers.
const MOST_SPOTS: usize = 1 << 23;

/// A task table, however it is reached.
pub trait Slots {
    /// Shows each slot that may have an owner.
    fn each(&self, visit: impl FnMut(&Slot));
    /// Whether `id` still has its slot, and that passes `test`.
    fn holds(&self, id: TaskId, test: impl FnOnce(&Slot) -> bool) -> bool;
    /// What the room for frames is divided by, as among the tables of one process.
    fn tables(&self) -> usize {
        1
    }
}

impl Slots for Ring<'_> {
    fn each(&self, visit: impl FnMut(&Slot)) {
        let used = self.header().slots_used.load(Relaxed);
        self.tasks().first(used).iter().for_each(visit);
    }

    fn holds(&self, id: TaskId, test: impl FnOnce(&Slot) -> bool) -> bool {
        self.tasks().get(id).is_some_and(test)
    }
}

/// An innermost frame of a task.
#[derive(Clone, Debug, Default)]
pub struct Leaf {
    /// Its stack.
    pub stack: WaitStack,
    /// Its part of the task's open wait.
    pub share: f64,
    /// Its part of earlier waits, which it has not taken yet.
    pub due: OffTime,
    /// The branch that it is, or none.
    pub branch: TaskId,
    /// When it last took a share.
    pub since: u64,
}

/// A task that has not ended.
#[derive(Clone, Debug)]
pub struct OpenTask {
    /// Its id.
    pub id: TaskId,
    /// The task that spawned it, which may have ended.
    pub spawner: TaskId,
    /// The same if that waits for it.
    pub awaiter: TaskId,
    /// The branch of that task that spawned it, or none.
    pub spawning_branch: TaskId,
    /// It is some task's `awaiter`.
    pub awaits_child: bool,
    /// It went through `awaitscope_sdk::spawn`, so that `awaiter` is certain.
    pub has_handle: bool,
    /// One of [`state`].
    pub state: u64,
    /// When it was spawned, or 0.
    pub born: u64,
    /// When it last changed.
    pub since: u64,
    /// How long it has been off the CPU.
    pub time: OffTime,
    /// At least one.
    pub leaves: Vec<Leaf>,
}

#[derive(Clone, Copy)]
struct Seen {
    id: TaskId,
    parent: TaskId,
    state: u64,
    since: u64,
    woken: u64,
    born: u64,
    spawning_branch: TaskId,
    spot: Spot,
    origin: u64,
    waker: u64,
    end: u64,
    given: OffTime,
    taken: OffTime,
}

impl Seen {
    fn of(slot: &Slot, began: u64) -> Option<Self> {
        slot.read(|id| Self {
            id,
            parent: TaskId(slot.parent.load(Relaxed)),
            state: slot.state.load(Relaxed),
            since: slot.since.load(Relaxed),
            woken: Some(slot.woken.load(Relaxed))
                .filter(|&it| it >= began)
                .unwrap_or(0),
            born: slot.born(),
            spawning_branch: slot.spawning_branch(),
            spot: Spot::from_word(slot.spot.load(Relaxed)),
            origin: slot.origin.load(Relaxed),
            waker: slot.waker.load(Relaxed),
            end: slot.end.load(Relaxed),
            given: slot.given_under(began),
            taken: if slot.lease.load(Relaxed) == began {
                slot.taken.get()
            } else {
                OffTime::default()
            },
        })
    }
}

/// Each task after its spawner. Times lie between `began` and `now`. `read` fills words from the
/// app's memory, and says whether it could.
pub fn open_tasks(
    table: impl Slots,
    [began, now]: [u64; 2],
    mut read: impl FnMut(u64, &mut [u64]) -> bool,
) -> Vec<OpenTask> {
    let mut room = MOST_SPOTS / table.tables().max(1);
    let mut branches = SeededMap::<TaskId, Vec<Seen>>::default();
    let mut tasks = Vec::new();
    table.each(|slot| match Seen::of(slot, began) {
        Some(copy) if copy.state == state::BRANCH => {
            branches.entry(copy.parent).or_default().push(copy);
        }
        copy => tasks.extend(copy),
    });
    let by_id = SeededMap::from_iter(tasks.iter().map(|task| (task.id, task)));
    let mut children = SeededMap::<TaskId, Vec<&Seen>>::default();
    for task in &tasks {
        let spawner = by_id.get(&task.parent).map_or(TaskId::NONE, |it| it.id);
        children.entry(spawner).or_default().push(task);
    }

    let mut open = Vec::<OpenTask>::with_capacity(tasks.len());
    let roots = children.remove(&TaskId::NONE).unwrap_or_default();
    let mut next = Vec::from_iter(roots.into_iter().map(|root| (root, None::<usize>)));
    while let Some((task, spawner)) = next.pop() {
        let spawner_id = spawner.map_or(TaskId::NONE, |at| open[at].id);
        let is_awaited =
            (by_id.get(&spawner_id)).is_some_and(|it| holds_waker(task, it, &mut read));
        if let Some(spawner) = spawner {
            open[spawner].awaits_child |= is_awaited;
        }
        let from = task.since.max(began);
        open.push(OpenTask {
            id: task.id,
            spawner: task.parent,
            awaiter: if is_awaited { spawner_id } else { TaskId::NONE },
            spawning_branch: task.spawning_branch,
            awaits_child: false,
            has_handle: task.end != 0,
            state: task.state,
            born: task.born,
            since: task.since,
            time: match task.state {
                state::QUEUED => OffTime::between(from, from.max(1), now),
                state::SUSPENDED => OffTime::between(from, task.woken, now),
                _ => OffTime::default(),
            },
            leaves: match task.spot {
                Spot::Code(link) => vec![chain(&table, task, link, &mut room, &mut read)],
                _ => leaves(*task, &mut branches, &mut room),
            },
        });
        let own = children.remove(&task.id).unwrap_or_default();
        next.extend(own.into_iter().map(|child| (child, Some(open.len() - 1))));
    }
    open
}

/// Whether `spawner` waits on the `JoinHandle` of `task`.
fn holds_waker(
    task: &Seen,
    spawner: &Seen,
    read: &mut impl FnMut(u64, &mut [u64]) -> bool,
) -> bool {
    let mut words = [0; TRAILER_WORDS];
    let is_known = task.end != 0 && spawner.waker != 0 && spawner.state == state::SUSPENDED;
    is_known
        && read(task.end, &mut words)
        && (words.windows(2)).any(|pair| pair[0] ^ pair[1] == spawner.waker)
}

fn leaves(task: Seen, branches: &mut SeededMap<TaskId, Vec<Seen>>, room: &mut usize) -> Vec<Leaf> {
    let root = (task, whole(WaitStack::default()));
    let (mut leaves, mut next) = (Vec::with_capacity(1), vec![root]);
    while let Some((node, mut leaf)) = next.pop() {
        if node.id == task.id || node.origin & Slot::OWN_ORIGIN != 0 {
            leaf.stack = WaitStack {
                origin: ChainId(node.origin as u32),
                ..WaitStack::default()
            };
        }
        leaf.stack.spots.reserve_exact(1);
        leaf.stack.spots.insert(0, node.spot);
        leaf.stack.cut |= leaf.stack.spots.len() > MAX_RECORD_FRAMES;
        leaf.stack.spots.truncate(MAX_RECORD_FRAMES);
        let Some(own) = branches.remove(&node.id) else {
            leaves.push(leaf);
            continue;
        };
        let count = own.len();
        next.extend(own.into_iter().map(|branch| {
            let untaken = node.given.zip(branch.taken, u64::saturating_sub);
            *room = room.saturating_sub(leaf.stack.spots.len());
            let share = Leaf {
                stack: match *room {
                    0 => WaitStack::lost(),
                    _ => leaf.stack.clone(),
                },
                share: leaf.share / count as f64,
                due: (leaf.due.divided(count as u64)).zip(untaken, u64::saturating_add),
                branch: branch.id,
                since: branch.since,
            };
            (branch, share)
        }));
    }
    leaves
}

/// The links are the app's, and hold only while the task stays suspended. If it does not, the wait
/// stands under its spawner alone.
fn chain(
    table: &impl Slots,
    task: &Seen,
    first: u64,
    room: &mut usize,
    read: &mut impl FnMut(u64, &mut [u64]) -> bool,
) -> Leaf {
    let (mut spots, mut link, mut outermost) = (Vec::new(), first, 0);
    // A chain that leads back into itself comes to the landmark again, and is not sound.
    let (mut words, mut landmark) = ([0; 2], 0);
    while ![0, landmark].contains(&link) && spots.len() < MAX_RECORD_FRAMES {
        if *room == 0 {
            return whole(WaitStack::lost());
        }
        if !read(link, &mut words) {
            break;
        }
        *room -= 1;
        spots.push(Spot::Code(words[1]));
        if spots.len().is_power_of_two() {
            landmark = link;
        }
        (outermost, link) = (link, words[0]);
    }
    let cut = spots.len() == MAX_RECORD_FRAMES && link != 0;
    let mut word_at = |address: u64| read(address, &mut words[..1]).then_some(words[0]);
    let is_unchanged = table.holds(task.id, |slot| {
        slot.state.load(Relaxed) == state::SUSPENDED
            && slot.spot.load(Relaxed) == task.spot.to_word()
    });
    let mut is_sound = task.state == state::SUSPENDED && is_unchanged && (link == 0 || cut);
    if task.waker & Slot::MAY_HAVE_ENDED != 0 && !spots.is_empty() {
        // One of several chains: if it has ended, its memory may be another's by now.
        let owner = word_at(outermost.wrapping_add(TASK_IN_FRAME));
        is_sound &= owner.and_then(|it| word_at(it.wrapping_add(ID_IN_TASK))) == Some(task.id.0);
        spots.drain(..usize::from(spots.len() > 1));
    } else if task.end != 0 {
        spots.insert(0, Spot::Label(ChainId(task.end as u32)));
    }
    whole(WaitStack {
        origin: ChainId(task.origin as u32),
        cut: cut && is_sound,
        spots: if is_sound { spots } else { Vec::new() },
    })
}

/// A leaf that has all of its task's wait.
fn whole(stack: WaitStack) -> Leaf {
    Leaf {
        stack,
        share: 1.0,
        ..Leaf::default()
    }
}
