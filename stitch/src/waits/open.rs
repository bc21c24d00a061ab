//! Reads the tasks that live now from a ring's table, which the app changes meanwhile.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use awaitscope_protocol::tasks::{Slot, state};
use awaitscope_protocol::{ChainId, MAX_RECORD_FRAMES, OffTime, Ring, Spot, TaskId};
use rustc_hash::FxHashMap;

use super::WaitStack;

/// How far past a task's future tokio keeps the waker of its `JoinHandle`.
const TRAILER_WORDS: usize = 24;
/// Where an `awaitscope_frame` has its task, and an `awaitscope_task` its id.
const TASK_IN_FRAME: u64 = 16;
const ID_IN_TASK: u64 = 24;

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
        let id = TaskId(slot.id.load(Acquire));
        let is_current = slot.lease.load(Relaxed) == began;
        let copy = Self {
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
            taken: if is_current {
                slot.taken.get()
            } else {
                OffTime::default()
            },
        };
        std::sync::atomic::fence(Acquire);
        (id != TaskId::NONE && slot.id.load(Relaxed) == id.0).then_some(copy)
    }
}

/// Each task after its spawner. Times lie between `began` and `now`. `read` fills words from the
/// app's memory, and says whether it could.
pub fn open_tasks(
    ring: Ring<'_>,
    [began, now]: [u64; 2],
    mut read: impl FnMut(u64, &mut [u64]) -> bool,
) -> Vec<OpenTask> {
    let slots = ring.tasks().first(ring.header().slots_used.load(Relaxed));
    let mut branches = FxHashMap::<TaskId, Vec<Seen>>::default();
    let mut tasks = Vec::new();
    for copy in slots.iter().filter_map(|slot| Seen::of(slot, began)) {
        match copy.state {
            state::BRANCH => branches.entry(copy.parent).or_default().push(copy),
            _ => tasks.push(copy),
        }
    }
    let by_id = FxHashMap::from_iter(tasks.iter().map(|task| (task.id, task)));
    let mut children = FxHashMap::<TaskId, Vec<&Seen>>::default();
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
                Spot::Code(link) => vec![chain(ring, task, link, &mut read)],
                _ => leaves(*task, &mut branches),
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

fn leaves(task: Seen, branches: &mut FxHashMap<TaskId, Vec<Seen>>) -> Vec<Leaf> {
    let whole = Leaf {
        stack: WaitStack::default(),
        share: 1.0,
        ..Leaf::default()
    };
    let (mut leaves, mut next) = (Vec::with_capacity(1), vec![(task, whole)]);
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
            let share = Leaf {
                stack: leaf.stack.clone(),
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
    ring: Ring<'_>,
    task: &Seen,
    first: u64,
    read: &mut impl FnMut(u64, &mut [u64]) -> bool,
) -> Leaf {
    let (mut spots, mut link, mut outermost) = (Vec::new(), first, 0);
    let mut words = [0; 2];
    while link != 0 && spots.len() < MAX_RECORD_FRAMES && read(link, &mut words) {
        spots.push(Spot::Code(words[1]));
        (outermost, link) = (link, words[0]);
    }
    let cut = spots.len() == MAX_RECORD_FRAMES && link != 0;
    let mut word_at = |address: u64| read(address, &mut words[..1]).then_some(words[0]);
    let is_unchanged = ring.tasks().get(task.id).is_some_and(|slot| {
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
    Leaf {
        stack: WaitStack {
            origin: ChainId(task.origin as u32),
            cut: cut && is_sound,
            spots: if is_sound { spots } else { Vec::new() },
        },
        share: 1.0,
        ..Leaf::default()
    }
}
